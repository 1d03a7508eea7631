-- The sync of a Nova cloud. Only the holder of the lease writes; anyone else gets nothing back.

local holder = redis.call('GET', key('sync_leader'))
if call.acquire and not holder then
  holder = call.leader
end
if holder ~= call.leader then
  return {}
end
-- A count that has gone back shows that Redis lost writes, though it kept the lease.
if call.resign or meta_number('sync_writes') < call.writes then
  redis.call('DEL', key('sync_leader'))
  return {}
end

local requests, down = {}, {}
if call.lease then
  redis.call('SET', key('sync_leader'), call.leader, 'PX', call.lease)
end
if call.heard then
  -- A request to refresh stays until the next call shows that it arrived.
  redis.call('ZREMRANGEBYSCORE', key('prompts'), '-inf', string.format('(%.0f', call.heard))
  requests = redis.call('ZRANGEBYSCORE', key('prompts'), '-inf', string.format('(%.0f', now))
end

for _, node in ipairs(call.remove or {}) do
  -- It may have moved to another cell, which has reported it since.
  local facts = get_json('nodes', node)
  if facts and facts.cell == call.cell then
    remove_node(node)
    redis.call('HDEL', key('sync_generations'), node)
  end
end
for _, entry in ipairs(call.entries or {}) do
  local old_name = other_owner_of_uuid(entry.report)
  if old_name then remove_node(old_name) end
  write_node(entry.report, with_guesses(entry.report), true, entry.up)
  redis.call('HSET', key('sync_generations'), entry.report.node, entry.generations)
end
if call.remove or call.entries then
  set_meta('sync_writes', meta_number('sync_writes') + 1)
end

for _, node in ipairs(call.beats or {}) do
  if redis.call('ZSCORE', key('beats'), node) then
    redis.call('ZADD', key('beats'), now, node)
  else
    down[#down + 1] = node
  end
end

for uuid, booted in pairs(call.booted_with or NONE) do
  local old = get_json('boot_records', uuid)
  -- A claim's copy of the same request has more, since Nova does not keep what its ports and networks need.
  if not (old and old.basis == booted.basis) and not get_json('claims', uuid) then
    put_record(uuid, old, {request = booted.digest, basis = booted.basis, placed = old and old.placed})
  end
end
if call.followed then
  redis.call('HSET', key('sync_cells'), call.cell, call.followed)
end
if call.done then
  set_meta('sync_done', call.done)
end
if call.resume then
  end_loss(math.max(now, meta_number('revision')))
  redis.call('HDEL', key('meta'), 'refilling')
end
finish(call.request_texts)
local version = redis.call('HGET', key('versions'), 'aggregates') or ''
return {meta_number('sync_writes'), now, meta_number('sync_wanted'), version, requests, down}
