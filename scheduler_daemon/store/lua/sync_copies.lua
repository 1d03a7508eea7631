-- A copy of the sync says how much it reaches. Returns the most that another live copy does.

local best = -1
local fields = redis.call('HGETALL', key('sync_copies'))
for index = 1, #fields, 2 do
  local name, copy = fields[index], cjson.decode(fields[index + 1])
  if copy.ends < now then
    redis.call('HDEL', key('sync_copies'), name)
  elseif name ~= call.name then
    best = math.max(best, copy.score)
  end
end
if call.score then
  redis.call('HSET', key('sync_copies'), call.name, cjson.encode({score = call.score, ends = now + call.lasts}))
else
  redis.call('HDEL', key('sync_copies'), call.name)
end
return best
