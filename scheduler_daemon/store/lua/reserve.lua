-- Create or end a reservation, or change its places. Returns nothing, or why not and on which node.

local write = call.write
if hold() then
  return {'on hold', ''}
end
if (redis.call('HGET', key('reservations'), write.name) or '') ~= call.replaces then
  return {'reservation changed', ''}
end
if #call.placements > 0 and (redis.call('HGET', key('versions'), 'aggregates') or '') ~= call.aggregates_version then
  return {'aggregates changed', ''}
end

-- New places may lie under preemptible instances, so only the others and the reserved room must fit.
local shared_change, unlent = {}, {}
local function count_node(node)
  local state, rooms = state_of(node), {}
  if unlent[node] or not state then return end
  local guests = guests_on(node, claims_on(node))
  for name, room in pairs(state.reserved or NONE) do rooms[name] = room end
  add_all(shared_change, (rooms[write.name] or NONE).shared or NONE, -1)
  rooms[write.name] = (write.rooms or NONE)[node]
  if rooms[write.name] then
    add_all(shared_change, with_shared(nil, idle_room(write.name, rooms[write.name], guests)) or NONE, 1)
  end
  unlent[node] = unlent_room(rooms, guests)
end

for _, placement in ipairs(call.placements) do
  if not is_usable(placement.node) then
    return {'not in service', placement.node}
  elseif state_of(placement.node).shape ~= placement.shape then
    return {'node changed', placement.node}
  end
  count_node(placement.node)
end
for _, place in ipairs(next(shared_change) and (get_json('reservations', write.name) or NONE).places or NONE) do
  count_node(place.node)
end
for _, placement in ipairs(call.placements) do
  local node = placement.node
  for pool, limit in pairs(placement.limits or NONE) do
    local change = is_shared(pool) and shared_change or unlent[node]
    if write.rooms[node].held[pool] and use_of(state_of(node), pool) + (change[pool] or 0) > limit then
      return {'lacks ' .. pool, node}
    end
  end
end

if call.redefines then note_operator_write() end
write_reservation(write)
finish()
return {}
