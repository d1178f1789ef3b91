-- Opens, renews or closes an export's journal of moving runs.
-- Input: key, action ('open', 'renew' or 'close'), ttl_s, and min_id (a renewal deletes the entries before it).
-- Result: 1, or 0 if the journal does not exist afterwards.
-- Invariant: the journal of an export that has crashed expires.
--# allow-oom
if Args.action == 'close' then
  call('UNLINK', Args.key)
  call('SREM', Key.run_journals, Args.key)
  return 0
end
if Args.action == 'open' then call('XADD', Args.key, 'MAXLEN', '0', '*', 'release_ms', '') end
call('XTRIM', Args.key, 'MINID', Args.min_id)
call('SADD', Key.run_journals, Args.key)
call('EXPIRE', Key.run_journals, Args.ttl_s)
return call('EXPIRE', Args.key, Args.ttl_s)
