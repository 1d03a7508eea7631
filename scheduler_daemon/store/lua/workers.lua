-- The live workers. With `name`, that one says that it is alive, or with `stopped` that it has stopped.

local SILENT_MILLISECONDS = 10000

if call.name then
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', key('worker_beats'), '-inf', now - SILENT_MILLISECONDS)) do
    redis.call('HDEL', key('workers'), name)
    redis.call('ZREM', key('worker_beats'), name)
  end
  if not call.stopped then
    redis.call('HSET', key('workers'), call.name, call.packed)
    redis.call('ZADD', key('worker_beats'), now, call.name)
  else
    redis.call('HDEL', key('workers'), call.name)
    redis.call('ZREM', key('worker_beats'), call.name)
  end
  return {}
end
local live = {}
for _, name in ipairs(redis.call('ZRANGEBYSCORE', key('worker_beats'), now - SILENT_MILLISECONDS, '+inf')) do
  live[#live + 1] = redis.call('HGET', key('workers'), name) or nil
end
return live
