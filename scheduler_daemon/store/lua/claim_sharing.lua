-- The checks of a claim that concern quotas, reservations and victims. None of them writes.

-- Returns why the claims would take an account past a limit, if they would.
local function account_refusal(claims, draw)
  local quotas, more, more_drawn, drawer = {}, {}, {}, nil
  for _, claim in ipairs(claims) do
    local project = claim.instance.project_id
    if project and quotas[project] == nil then quotas[project] = get_json('quotas', project) or false end
    if project and (quotas[project] or draw) then
      local old, new = recharge(claim.instance.uuid, claim)
      local is_same = old and old.project_id == project and not old.preemptible
      if not new.preemptible then
        more[project] = add_all(add_all(more[project] or {}, new.holds or NONE, 1), is_same and old.holds or NONE, -1)
      end
      if draw then
        local was_drawn = is_same and old.reservation == draw.name
        add_all(add_all(more_drawn, new.holds or NONE, 1), was_drawn and old.holds or NONE, -1)
        drawer = project
      end
    end
  end
  local function excess(kind, name, limits, totals, added)
    for class, limit in pairs(limits) do
      local amount = added[class] or 0
      if amount > 0 and totals[class] > limit then return {kind, name, class, limit, totals[class] - amount, amount} end
    end
  end
  for project, added in pairs(more) do
    local refusal = excess('over quota', project, quotas[project] or NONE, account_of(project).held, added)
    if refusal then return refusal end
  end
  return drawer and excess('used up', draw.name, draw.limits, account_of(drawer).drawn[draw.name], more_drawn)
end

local function may_evict(uuid, guest, claims, replaced)
  local mark = get_json('victims', uuid)
  -- A mark that only the replaced claims have put there goes with them.
  local is_free = not mark or (not mark.final and is_named(uuid, claims, NONE) and not is_named(uuid, claims, replaced))
  return guest and guest.preemptible and is_free and not replaced[uuid] and not (claims[uuid] or NONE).evict
end

-- By pool, what to add to a node's totals when judging the plan's `new` claims there. Nil if a victim is taken.
local function use_beyond_totals(node, plan, new, replaced)
  local stored, staying = claims_on(node), {}
  for uuid, claim in pairs(stored) do staying[uuid] = not replaced[uuid] and claim or nil end
  local final = {}
  for uuid, claim in pairs(staying) do final[uuid] = claim end
  for _, claim in ipairs(new) do final[claim.instance.uuid] = claim end
  local guests, change = guests_on(node, final), {}
  for _, uuid in ipairs(new[1].evict or NONE) do
    if not may_evict(uuid, guests[uuid], stored, replaced) then return nil end
    add_all(change, guests[uuid].held, -1)
    guests[uuid] = nil
  end
  local rooms = {}
  for name, room in pairs(not plan.borrows and state_of(node).reserved or NONE) do
    rooms[name] = not (plan.draw and plan.draw.name == name) and room or nil
  end
  local twice, unlent = counted_twice(staying, guests), unlent_room(rooms, guests)
  for pool in pairs(twice) do unlent[pool] = unlent[pool] or 0 end
  for pool, amount in pairs(unlent) do
    if not is_shared(pool) then add_to(change, pool, math.max(amount, -(twice[pool] or 0))) end
  end
  return change
end

-- What a reservation holds idle in a shared pool, on all its nodes.
local function idle_in_shared_pool(name, pool)
  local idle, seen = 0, {}
  for _, place in ipairs(get_json('reservations', name).places or NONE) do
    local room = not seen[place.node] and ((state_of(place.node) or NONE).reserved or NONE)[name]
    idle, seen[place.node] = idle + (room and (room.shared or NONE)[pool] or 0), true
  end
  return idle
end
