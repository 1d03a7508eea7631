-- The usual heartbeat, which changes nothing but a time. It stands alone, as a large fleet sends thousands a
-- second. Returns 1 if that was all for every node; otherwise the caller runs heartbeat.lua.
-- ARGV: the key prefix, the store's mark as the caller last saw it, then each node, its number and its digest.

local prefix = ARGV[1]
local meta = redis.call('HMGET', prefix .. ':meta', 'format', 'id', 'revision', 'fingerprint_of')
if table.concat({meta[1] or '', meta[2] or '', meta[3] or '', meta[4] or ''}, ':') ~= ARGV[2] then
  return 0
end
local nodes = {}
for index = 3, #ARGV, 3 do
  nodes[#nodes + 1] = ARGV[index]
end
if #nodes == 0 then
  return 1
end
local clock = redis.call('TIME')
local now = clock[1] .. string.format('%03d', math.floor(tonumber(clock[2]) / 1000))
local agents, times = redis.call('HMGET', prefix .. ':agents', unpack(nodes)), {}
for index, node in ipairs(nodes) do
  local agent = agents[index] and cjson.decode(agents[index])
  if not (agent and agent.number == tonumber(ARGV[3 * index + 1]) and agent.digest == ARGV[3 * index + 2]) then
    return 0
  end
  times[2 * index - 1], times[2 * index] = now, node
end
-- Only a node that is up has a time there.
return redis.call('ZADD', prefix .. ':beats', 'XX', 'CH', unpack(times)) == #nodes and 1 or 0
