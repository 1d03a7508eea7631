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

local function write_aggregates(items)
  local changed = false
  for _, item in ipairs(items) do
    if item.delete or redis.call('HGET', key('aggregates'), item.uuid) ~= item.packed then
      local namesake = redis.call('HGET', key('aggregate_uuids'), item.name)
      if namesake and namesake ~= item.uuid then changed = delete_aggregate(namesake) or changed end
      if item.delete then
        changed = delete_aggregate(item.uuid) or changed
      else
        local old_name = redis.call('HGET', key('aggregate_names'), item.uuid)
        if old_name then redis.call('HDEL', key('aggregate_uuids'), old_name) end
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
