-- Copies moving runs to the journal of each export in progress. store/run_collector.py reads them.
--
-- Invariant: every run that enters `deferred_runs`, or enters a stream again without being delivered, is recorded.

RunJournals.keys = call('SMEMBERS', Key.run_journals)

function RunJournals.record_run(run, release_ms)
  for _, key in ipairs(RunJournals.keys) do
    call('XADD', key, 'NOMKSTREAM', '*', 'release_ms', release_ms or '', 'wait_list', run.wait_list or '',
      unpack(Run.to_fields(run)))
  end
end
