-- Write and delete aggregates. Every worker gets a fanout cast, so `once` lets only the first apply it.

local ONCE_SECONDS = 24 * 60 * 60

if call.leader and redis.call('GET', key('sync_leader')) ~= call.leader then
  return 0 -- a sync that has lost its lease
end

if call.once and not redis.call('SET', key_for('applied', call.once), 1, 'NX', 'EX', ONCE_SECONDS) then
  return 0
end

if call.version and (redis.call('HGET', key('versions'), 'aggregates') or '') ~= call.version then
  return 0 -- they have changed since the caller read them
end

local changed = false

local function delete(uuid)
  local name = redis.call('HGET', key('aggregate_names'), uuid)
  if name then
    put('aggregates', uuid, nil)
    redis.call('HDEL', key('aggregate_names'), uuid)
    redis.call('HDEL', key('aggregate_uuids'), name)
    changed = true
  end
end

-- An aggregate is the same one if either its UUID or its name is.
for _, item in ipairs(call.aggregates) do
  if not item.packed or redis.call('HGET', key('aggregates'), item.uuid) ~= item.packed then
    delete(redis.call('HGET', key('aggregate_uuids'), item.name) or '')
    delete(item.uuid)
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
finish()
return 1
