-- Claim a whole plan or none of it. Returns nothing, or why not and on which node.
-- It knows no policy: it compares the amounts, limits and versions that the plan carries.

local MOST_REQUESTS = 16 -- remembered for one claim; each repeat can bring a new request id

local plan = call.plan

if hold() then
  return {'on hold', ''}
end
if (redis.call('HGET', key('versions'), 'aggregates') or '') ~= plan.aggregates_version then
  return {'aggregates changed', ''}
end

local settled = {}
for _, uuid in ipairs(call.request and redis.call('HKEYS', key_for('settled', call.request)) or NONE) do
  settled[uuid] = true
end

local uuids, held, new_placements = {}, {}, {}
for index, placement in ipairs(plan.placements) do
  local uuid = placement.instance.uuid
  local old = get_json('claims', uuid)
  local is_repeat = old and old.digest == call.digest and is_usable(old.node)
  if not is_repeat and settled[uuid] then
    return {'settled', placement.node}
  end
  if placement.renews then
    if not (old and old.node == placement.node and (is_repeat or call.direct) and is_usable(old.node)) then
      return {'claim ended', placement.node}
    end
  elseif is_repeat and not call.direct then
    return {'repeated', old.node} -- another worker has just served the same request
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

-- The hosts that an instance is on. A report from an up node outranks one from a down node.
local function hosts_of(uuid)
  local on_up, on_down = {}, {}
  for _, node in ipairs(nodes_listing(uuid)) do
    local state = state_of(node)
    if state then
      local hosts = is_alive(node) and not state.forced_down and on_up or on_down
      hosts[state.host] = true
    end
  end
  local hosts = next(on_up) and on_up or on_down
  local claim = not replaced[uuid] and get_json('claims', uuid)
  if claim and state_of(claim.node) then
    hosts[state_of(claim.node).host] = true
  end
  return hosts
end

local group, listed_hosts = plan.group, {}
local members_on, member_count, occupied = {}, {}, 0
local members_in, domain_count, has_unknown_domain = {}, {}, false

local function add_once(sets, counts, name, uuid)
  sets[name] = sets[name] or {}
  if sets[name][uuid] then return false end
  sets[name][uuid], counts[name] = true, (counts[name] or 0) + 1
  return true
end

local function add_member(uuid, host)
  if add_once(members_on, member_count, host, uuid) then occupied = occupied + 1 end
  if group.most_in_domain then
    has_unknown_domain = has_unknown_domain or not group.domains[host]
    for _, domain in ipairs(group.domains[host] or NONE) do add_once(members_in, domain_count, domain, uuid) end
  end
end

if group then
  for _, members in ipairs({group.members or {}, group.uuid and redis.call('HKEYS', key_for('group', group.uuid)) or {}}) do
    for _, uuid in ipairs(members) do
      for host in pairs(hosts_of(uuid)) do add_member(uuid, host) end
    end
  end
  for _, host in ipairs(group.hosts or {}) do listed_hosts[host] = true end
end

local function group_allows(uuid, host, own_hosts)
  if own_hosts[host] then
    return true -- staying put makes nothing worse
  end
  if group.most then
    return (member_count[host] or 0) < group.most
  end
  local others = occupied
  for own in pairs(own_hosts) do
    if members_on[own] and members_on[own][uuid] then others = others - 1 end
  end
  return listed_hosts[host] or members_on[host] or (others == 0 and not next(listed_hosts))
end

-- The plan names the domains of the hosts that it knew of. A member anywhere else may be in any domain.
local function domains_allow(host, own_hosts)
  local own = {}
  for own_host in pairs(own_hosts) do
    for _, domain in ipairs(group.domains[own_host] or NONE) do own[domain] = true end
  end
  for _, domain in ipairs(group.domains[host]) do
    if (domain_count[domain] or 0) >= group.most_in_domain and not own[domain] then return false end
  end
  return not has_unknown_domain
end

local claims, own_request = {}, call.request and {call.request}
for index, placement in ipairs(new_placements) do
  local node, uuid = placement.node, placement.instance.uuid
  if not is_usable(node) then
    return {'not in service', node}
  end
  local state = state_of(node)
  if state.shape ~= placement.shape then
    return {'node changed', node}
  end
  local claim = {node = node, instance = placement.instance, digest = call.digest, requests = own_request}
  claim.parts, claim.mappings, claim.adds = placement.parts, placement.mappings, placement.adds
  claim.image = call.image
  local extra = beyond_report(claim)
  for pool, limit in pairs(placement.limits or {}) do
    local amount = extra[pool] or 0
    if amount > 0 and use_of(state, pool) + (shared_change[pool] or 0) + amount > limit then
      return {'lacks ' .. pool, node}
    end
  end
  if group then
    local host, own_hosts = state.host, hosts_of(uuid)
    if not group_allows(uuid, host, own_hosts) or (group.most_in_domain and not domains_allow(host, own_hosts)) then
      return {'group policy', node}
    end
    add_member(uuid, host)
    for own in pairs(own_hosts) do add_member(uuid, own) end -- as the next request would count it
  end
  try_claim(claim, 1, extra)
  claims[index] = claim
end

-- Every check has passed. A full Redis refuses only a script's first write, and only one that can add data.
lease({uuids[1]})
if call.image and #claims > 0 and redis.call('HINCRBY', key('image_claims'), call.image, #claims) == #claims then
  put('images', call.image, call.image_properties)
end
for _, claim in ipairs(claims) do
  local old = held[claim.instance.uuid]
  if old then erase_claim(old, old.digest ~= call.digest and '' or nil) end
  record_claim(claim)
end
lease(uuids)
for _, placement in ipairs(plan.placements) do
  local claim = placement.renews and call.request and held[placement.instance.uuid]
  if claim then
    local requests = {call.request}
    for _, request in ipairs(claim.requests or {}) do
      if request ~= call.request and #requests < MOST_REQUESTS then requests[#requests + 1] = request end
    end
    claim.requests = requests
    put_claim(claim)
  end
end
if group and group.uuid and group.policy then note_policy(group.uuid, group.policy) end
finish()
return {}
