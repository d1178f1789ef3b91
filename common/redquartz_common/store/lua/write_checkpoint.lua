-- Writes the data map of a running stateful job.
-- Input: worker, entry_ref, job, map_update (a DataMapUpdate).
-- Result: 1; 0 if the worker no longer owns the run; or the stored map, if that has changed.
--# allow-oom
if Streams.get_owner(Args.entry_ref) ~= Args.worker then return 0 end
return Commit.update_data_map(Args.job, Args.map_update) or 1
