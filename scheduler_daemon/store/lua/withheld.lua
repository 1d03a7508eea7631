-- How reservations and evictions change a node's use. fleet/withheld.py has the same sums, and the reasons.

-- By instance, what it holds on the node and whose it is.
local function guests_on(node, claims)
  local guests = {}
  local function add(instance, parts)
    local guest = guests[instance.uuid] or {held = {}, preemptible = true}
    for pool, amount in pairs(holdings(instance.resources, parts)) do
      guest.held[pool] = math.max(amount, guest.held[pool] or 0)
    end
    guest.preemptible = guest.preemptible and instance.preemptible
    guest.project_id, guest.reservation = instance.project_id or guest.project_id, instance.reservation or guest.reservation
    guests[instance.uuid] = guest
  end
  for _, listed in pairs(listed_on(node)) do add(listed, listed.parts) end
  for _, claim in pairs(claims) do add(claim.instance, claim.parts) end
  return guests
end

local function add_all(totals, amounts, sign)
  for pool, amount in pairs(amounts) do add_to(totals, pool, sign * amount) end
  return totals
end

local function idle_room(name, room, guests)
  local left, idle = add_all({}, room.held, 1), {}
  for _, guest in pairs(guests) do
    if guest.reservation == name and guest.project_id == room.project_id then add_all(left, guest.held, -1) end
  end
  for pool, amount in pairs(left) do idle[pool] = amount > 0 and amount or nil end
  return idle
end

-- What claims and their victims both count, though only one of them will stay.
local function counted_twice(claims, guests)
  local by_request, twice = {}, {}
  for _, claim in pairs(claims) do
    if claim.evict then
      local first = claim.evict[1] -- a request's claims on one node have the same list
      by_request[first] = by_request[first] or {evict = claim.evict, claimed = {}}
      add_all(by_request[first].claimed, beyond_report(claim), 1)
    end
  end
  for _, request in pairs(by_request) do
    local freed = {}
    for _, uuid in ipairs(request.evict) do add_all(freed, guests[uuid] and guests[uuid].held or NONE, 1) end
    for pool, amount in pairs(freed) do add_to(twice, pool, math.min(amount, request.claimed[pool] or 0)) end
  end
  return twice
end

-- By pool, the reserved room that is idle, less all that preemptible instances hold.
local function unlent_room(rooms, guests)
  local unlent = {}
  for name, room in pairs(rooms) do add_all(unlent, idle_room(name, room, guests), 1) end
  for _, guest in pairs(guests) do
    if guest.preemptible then add_all(unlent, guest.held, -1) end
  end
  return unlent
end

-- A shared pool's use is summed over nodes, so there the idle room is stored. It is never lent.
local function count_reserved_shared_pools()
  for node in pairs(changed_states) do
    for name, room in pairs(states[node] and states[node].reserved or NONE) do
      if with_shared(nil, room.held) then
        room.shared = with_shared(nil, idle_room(name, room, guests_on(node, claims_on(node))))
      end
    end
  end
end
