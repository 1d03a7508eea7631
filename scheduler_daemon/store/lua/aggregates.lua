-- Take Nova's aggregates, from its sync or from a cast. Every worker gets a cast, so only the first applies it.

local ONCE_SECONDS = 24 * 60 * 60

if call.leader and redis.call('GET', key('sync_leader')) ~= call.leader then
  return 0 -- a sync that has lost its lease
end

if call.once and not redis.call('SET', key_for('applied', call.once), 1, 'NX', 'EX', ONCE_SECONDS) then
  return 0
end

write_aggregates(call.aggregates)
finish()
return 1
