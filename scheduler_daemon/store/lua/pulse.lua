-- The usual heartbeat, which changes nothing but a time. It stands alone, as a large fleet sends thousands a
-- second. Returns 1 if that was all for every node; otherwise the caller runs heartbeat.lua.
-- ARGV: the key prefix, the store's mark as the caller last saw it, then each node, its number and its digest.

local prefix = ARGV[1]
local meta = redis.call('HMGET', prefix .. ':meta', 'format', 'id', 'revision')
if (meta[1] or '') .. ':' .. (meta[2] or '') .. ':' .. (meta[3] or '') ~= ARGV[2] then
  return 0
end
local clock = redis.call('TIME')
local now = clock[1] .. string.format('%03d', math.floor(tonumber(clock[2]) / 1000))
for index = 3, #ARGV, 3 do
  local packed = redis.call('HGET', prefix .. ':agents', ARGV[index])
  local agent = packed and cjson.decode(packed)
  if not (agent and agent.number == tonumber(ARGV[index + 1]) and agent.digest == ARGV[index + 2]) then
    return 0
  end
  -- Only a node that is up has a time there.
  if redis.call('ZADD', prefix .. ':beats', 'XX', 'CH', now, ARGV[index]) == 0 then
    return 0
  end
end
return 1
