-- Claim a whole plan or none of it. Returns nothing, or why not and on which node.
-- It knows no policy: it compares the amounts, limits and versions that the plan carries.

local MOST_REQUESTS = 16 -- remembered for one claim; each repeat can bring a new request id

local plan = call.plan
call.origin.at = now

if hold() then
  return {'on hold', ''}
end
if (redis.call('HGET', key('versions'), 'aggregates') or '') ~= plan.aggregates_version then
  return {'aggregates changed', ''}
end

local settled = {}
for _, uuid in ipairs(redis.call('HKEYS', key_for('settled', call.request))) do
  settled[uuid] = true
end

-- Only a claim that is held already needs this: a new one has the node's shape, which covers its traits.
local function is_in_service(node)
  local facts = is_usable(node) and redis.call('HGET', key('nodes'), node)
  for _, trait in ipairs(facts and cjson.decode(facts).traits or NONE) do
    if trait == 'COMPUTE_STATUS_DISABLED' then return false end
  end
  return facts
end

local function is_late(uuid, node, old)
  local own, pending = call.origin, old and old.origin
  if not (own.sender or call.direct) then return false end
  local confirmed = former_origin(uuid, 'confirmed')
  if was_sent_before(pending) or was_sent_before(confirmed) or was_sent_before(former_origin(uuid, 'released')) then
    return true
  end
  local answered = call.direct and answered_at()
  if not answered then return false end
  if pending and pending.at >= answered then return true end
  -- A conductor that keeps one request id may move an instance back to a node that it has had.
  local moves_back = confirmed and own.sender and own.sender == confirmed.sender and own.id == confirmed.id
  if report_of(uuid, node) or (moves_back and #nodes_listing(uuid) > 0) then return false end
  return settled[uuid] or (confirmed and confirmed.at >= answered)
end

local uuids, held, new_placements = {}, {}, {}
for index, placement in ipairs(plan.placements) do
  local uuid, node = placement.instance.uuid, placement.node
  local old = get_json('claims', uuid)
  local is_repeat = old and old.digest == call.digest and is_in_service(old.node)
  if placement.renews then
    if not (old and old.node == node and (is_repeat or call.direct) and is_in_service(node)) then
      return {'claim ended', node}
    end
  elseif is_repeat and not call.direct then
    return {'repeated', old.node} -- another worker has just served the same request
  elseif settled[uuid] and not call.direct then
    return {'settled', node}
  elseif not is_repeat and is_late(uuid, node, old) then
    return {'late', node}
  else
    new_placements[#new_placements + 1] = placement
  end
  uuids[index], held[uuid] = uuid, old
end

local shared_change = {}

local function try_claim(claim, sign, extra)
  count_claim(claim, sign, extra)
  for pool, amount in pairs(claim.parts and extra or NONE) do
    if is_shared(pool) then add_to(shared_change, pool, sign * amount) end
  end
end

local replaced = {}
for _, placement in ipairs(new_placements) do
  local uuid = placement.instance.uuid
  replaced[uuid] = true
  if held[uuid] then try_claim(held[uuid], -1, beyond_report(held[uuid])) end
end

-- Where an instance is claimed, then reported, the latest first. Live nodes outrank dead ones.
local function places_of(uuid)
  local function place_on(node)
    return {host = state_of(node).host, alive = is_alive(node) and not state_of(node).forced_down}
  end
  local live, dead = {}, {}
  for _, node in ipairs(nodes_listing(uuid)) do
    local place = state_of(node) and place_on(node)
    if place then table.insert(place.alive and live or dead, place) end
  end
  local places = #live > 0 and live or dead
  local claim = not replaced[uuid] and get_json('claims', uuid)
  if claim and state_of(claim.node) then table.insert(places, 1, place_on(claim.node)) end
  return places
end

local group, places = plan.group, {}
local members_on, member_count = {}, {}
local members_in, domain_count, has_unknown_domain = {}, {}, false
local destinations, live_destinations = {}, {} -- by host, how many members are there to stay

local function add_once(sets, counts, name, uuid)
  sets[name] = sets[name] or {}
  if not sets[name][uuid] then sets[name][uuid], counts[name] = true, (counts[name] or 0) + 1 end
end

local function count_destination(uuid, sign)
  local own = places[uuid] or NONE
  if own[1] then add_to(destinations, own[1].host, sign) end
  for _, place in ipairs(own) do
    if place.alive then return add_to(live_destinations, place.host, sign) end
  end
end

local function add_member(uuid, own)
  places[uuid] = own
  count_destination(uuid, 1)
  for _, place in ipairs(own) do
    add_once(members_on, member_count, place.host, uuid)
    if group.most_in_domain then
      has_unknown_domain = has_unknown_domain or not group.domains[place.host]
      for _, domain in ipairs(group.domains[place.host] or NONE) do add_once(members_in, domain_count, domain, uuid) end
    end
  end
end

if group then
  for _, members in ipairs({group.members or {}, group.uuid and redis.call('HKEYS', key_for('group', group.uuid)) or {}}) do
    for _, uuid in ipairs(members) do
      if not places[uuid] then add_member(uuid, places_of(uuid)) end
    end
  end
end

-- The request's own list of hosts stands for members that cannot be found, and lags behind moves.
local function needs_listed_hosts(uuid)
  local has_others = false
  for _, member in ipairs(group.members or NONE) do
    if member ~= uuid and #places[member] == 0 then return true end
    has_others = has_others or member ~= uuid
  end
  return not has_others
end

-- This is GroupMembers.hosts_to_join. The instance's own destination is not counted when it is called.
local function affinity_allows(uuid, host, own)
  local ignore_dead_hosts = group.evacuates and #own > 0
  local hosts = ignore_dead_hosts and live_destinations or destinations
  if hosts[host] or (own[1] and own[1].host == host) then return true end
  local is_bound = next(hosts)
  for _, listed in ipairs(group.hosts and needs_listed_hosts(uuid) and group.hosts or NONE) do
    local others = (member_count[listed] or 0) - ((members_on[listed] or NONE)[uuid] and 1 or 0)
    if others == 0 and not (ignore_dead_hosts and (group.dead_hosts or NONE)[listed]) then
      if listed == host then return true end
      is_bound = true
    end
  end
  return not is_bound
end

local function anti_affinity_allows(host, own)
  for _, place in ipairs(own) do
    if place.host == host then return true end -- staying put makes nothing worse
  end
  return (member_count[host] or 0) < group.most
end

-- The plan names the domains of the hosts that it knew of. A member anywhere else may be in any domain.
local function domains_allow(host, own_places)
  local own = {}
  for _, place in ipairs(own_places) do
    for _, domain in ipairs(group.domains[place.host] or NONE) do own[domain] = true end
  end
  for _, domain in ipairs(group.domains[host]) do
    if (domain_count[domain] or 0) >= group.most_in_domain and not own[domain] then return false end
  end
  return not has_unknown_domain
end

-- This is GroupMembers.domains_to_join.
local function within_allows(host, own)
  if own[1] and own[1].host == host then return true end
  local hosts = group.evacuates and #own > 0 and live_destinations or destinations
  for _, domain in ipairs(group.domains[host]) do
    local is_common = true
    for other in pairs(hosts) do
      local has_it = false
      for _, each in ipairs(group.domains[other] or NONE) do has_it = has_it or each == domain end
      is_common = is_common and has_it
    end
    if is_common then return true end
  end
  return false
end

local function group_allows(uuid, host, own)
  if group.within then return within_allows(host, own) end
  if not group.most then return affinity_allows(uuid, host, own) end
  return anti_affinity_allows(host, own) and (not group.most_in_domain or domains_allow(host, own))
end

local claims, new_on, own_request = {}, {}, {call.request}
for index, placement in ipairs(new_placements) do
  local node = placement.node
  if not is_usable(node) then
    return {'not in service', node}
  end
  if state_of(node).shape ~= placement.shape then
    return {'node changed', node}
  end
  local claim = {node = node, instance = placement.instance, digest = call.digest, requests = own_request}
  claim.parts, claim.mappings, claim.adds = placement.parts, placement.mappings, placement.adds
  claim.image, claim.origin, claim.evict = call.image, call.origin, placement.evict
  claims[index], new_on[node] = claim, new_on[node] or {}
  table.insert(new_on[node], claim)
end

if plan.draw and redis.call('HEXISTS', key('reservations'), plan.draw.name) == 0 then
  return {'reservation ended', ''}
end
local refusal = account_refusal(claims, plan.draw)
if refusal then return refusal end

local beyond_totals, has_victims = {}, redis.call('EXISTS', key('victims')) == 1
for node, new in pairs(new_on) do
  beyond_totals[node] = NONE
  if state_of(node).reserved or new[1].evict or (has_victims and state_of(node).claims > 0) then
    beyond_totals[node] = use_beyond_totals(node, plan, new, replaced)
    if not beyond_totals[node] then return {'victim taken', node} end
    add_all(shared_change, with_shared(nil, beyond_totals[node]) or NONE, 1)
  end
end

for index, claim in ipairs(claims) do
  local node, uuid = claim.node, claim.instance.uuid
  local state, extra = state_of(node), beyond_report(claim)
  for pool, limit in pairs(new_placements[index].limits or {}) do
    local amount, change = extra[pool] or 0, is_shared(pool) and shared_change or beyond_totals[node]
    local excess = amount > 0 and use_of(state, pool) + (change[pool] or 0) + amount - limit or 0
    if excess > 0 and not (plan.draw and is_shared(pool) and excess <= idle_in_shared_pool(plan.draw.name, pool)) then
      return {'lacks ' .. pool, node}
    end
  end
  if group then
    local host, own = state.host, places_of(uuid)
    count_destination(uuid, -1)
    if not group_allows(uuid, host, own) then
      return {'group policy', node}
    end
    add_member(uuid, {{host = host, alive = true}, unpack(own)}) -- as the next request would count it
  end
  try_claim(claim, 1, extra)
end

-- Every check has passed. A full Redis refuses only a script's first write, and only one that can add data.
lease({uuids[1]})
if call.image and #claims > 0 and redis.call('HINCRBY', key('image_claims'), call.image, #claims) == #claims then
  put('images', call.image, call.image_properties)
end
local booted = call.booted_with
for _, claim in ipairs(claims) do
  local uuid = claim.instance.uuid
  local old = held[uuid]
  if booted then
    local last, placed = get_json('boot_records', uuid), {node = claim.node, time = math.floor(now / 1000), policy = call.policy}
    local record, is_running = {request = booted.digest, basis = booted.basis, placed = placed}, #nodes_listing(uuid) > 0
    if is_running and last and old and old.recorded then
      record.before = last.before -- `last` is that of the claim which this one replaces
    elseif is_running then
      record.before = without_history(last) or nil
    end
    -- A plan moves an instance whose request is unknown by a guess, which must not pass for the real one.
    if is_running and call.direct and not (last and last.request) then record.request, record.basis = nil, nil end
    put_record(uuid, last, record)
    claim.recorded = true
  end
  if old then erase_claim(old, 'replaced', old.digest ~= call.digest and '' or nil) end
  record_claim(claim)
end
for node, new in pairs(new_on) do
  for _, victim in ipairs(new[1].evict or NONE) do put('victims', victim, cjson.encode({node = node})) end
end
lease(uuids)
for _, placement in ipairs(plan.placements) do
  local claim = placement.renews and held[placement.instance.uuid]
  if claim then
    local requests = {call.request}
    for _, request in ipairs(claim.requests or {}) do
      if request ~= call.request and #requests < MOST_REQUESTS then requests[#requests + 1] = request end
    end
    claim.requests, claim.origin = requests, was_sent_before(claim.origin) and claim.origin or call.origin
    put_claim(claim)
  end
end
if group and group.uuid and group.policy then note_policy(group.uuid, group.policy) end
if call.direct then note_answered() end
finish(booted and {[booted.digest] = booted.text})
return {}
