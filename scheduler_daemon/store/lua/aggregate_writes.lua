-- Writing and deleting aggregates. An aggregate is the same one if either its UUID or its name is.

local function delete_aggregate(uuid)
  local name = redis.call('HGET', key('aggregate_names'), uuid)
  if name then
    put('aggregates', uuid, nil)
    redis.call('HDEL', key('aggregate_names'), uuid)
    redis.call('HDEL', key('aggregate_uuids'), name)
  end
  return name
end

-- An item without `packed` is deleted.
local function write_aggregates(items)
  local changed = false
  for _, item in ipairs(items) do
    if not item.packed or redis.call('HGET', key('aggregates'), item.uuid) ~= item.packed then
      changed = delete_aggregate(redis.call('HGET', key('aggregate_uuids'), item.name) or '') or changed
      changed = delete_aggregate(item.uuid) or changed
      if item.packed then
        put('aggregates', item.uuid, item.packed)
        redis.call('HSET', key('aggregate_names'), item.uuid, item.name)
        redis.call('HSET', key('aggregate_uuids'), item.name, item.uuid)
        changed = true
      end
    end
  end
  if changed then
    put('versions', 'aggregates', call.token)
    note_operator_write()
  end
end
