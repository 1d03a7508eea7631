-- Writing quotas and reservations.

-- `change` has the `limits` to set and the classes to `unset`. With `replaces`, no other limit stays.
local function write_quota(change)
  local limits = not change.replaces and get_json('quotas', change.project_id) or {}
  for class, limit in pairs(change.limits or NONE) do limits[class] = limit end
  for _, class in ipairs(change.unset or NONE) do limits[class] = nil end
  if next(limits) then
    redis.call('HSET', key('quotas'), change.project_id, cjson.encode(limits))
  else
    redis.call('HDEL', key('quotas'), change.project_id)
  end
end

local function put_room(node, name, room)
  local state = state_of(node)
  if state then
    state.reserved = state.reserved or {}
    state.reserved[name] = room
    if not next(state.reserved) then state.reserved = nil end
    note_change(node)
  end
end

-- `write` has the reservation's `name`, itself `packed`, and its `rooms` by node. Without those it is deleted.
local function write_reservation(write)
  for _, place in ipairs((get_json('reservations', write.name) or NONE).places or NONE) do
    put_room(place.node, write.name, nil)
  end
  for node, room in pairs(write.rooms or NONE) do put_room(node, write.name, {project_id = room.project_id, held = room.held}) end
  put('reservations', write.name, write.packed)
end
