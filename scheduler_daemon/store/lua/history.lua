-- Add decisions to the history, which keeps the last few of each of the most recent instances.

local KEPT_FOR_AN_INSTANCE = 5
local TRIM_BATCH = 1000

for index, decision in ipairs(call.decisions) do
  local uuid, lines = decision[1], {decision[2]}
  for line in string.gmatch(redis.call('HGET', key('decisions'), uuid) or '', '[^\n]+') do
    if #lines < KEPT_FOR_AN_INSTANCE then lines[#lines + 1] = line end
  end
  redis.call('HSET', key('decisions'), uuid, table.concat(lines, '\n'))
  redis.call('ZADD', key('decided'), now + index / 1000, uuid)
end
local surplus = math.min(redis.call('ZCARD', key('decided')) - call.size, TRIM_BATCH)
for _, uuid in ipairs(surplus > 0 and redis.call('ZRANGE', key('decided'), 0, surplus - 1) or {}) do
  redis.call('HDEL', key('decisions'), uuid)
  redis.call('ZREM', key('decided'), uuid)
end
return 0
