-- Writing and removing a node, for agents and for `fleet load`.

local function same_size(one, other)
  for pool, amount in pairs(one) do
    if (other[pool] or 0) ~= amount then return false end
  end
  for pool, amount in pairs(other) do
    if (one[pool] or 0) ~= amount then return false end
  end
  return true
end

local function same_charge(old, new)
  for _, field in ipairs(OWNER_FIELDS) do
    if old[field] ~= new[field] then return false end
  end
  return not has_owner(new) or (same_size(old.resources, new.resources) and same_size(old.parts or NONE, new.parts or NONE))
end

local function put_listing(uuid, nodes)
  if #nodes > 0 then
    redis.call('HSET', key('where'), uuid, cjson.encode(nodes))
  else
    redis.call('HDEL', key('where'), uuid)
  end
end

local function set_listing(uuid, node, is_listed)
  local nodes = {}
  for _, other in ipairs(nodes_listing(uuid)) do
    if other ~= node then nodes[#nodes + 1] = other end
  end
  if is_listed then
    -- The latest comes first. What a node lists again after an operator had it forgotten is no news.
    local is_old = #nodes > 0 and redis.call('HDEL', key_for('forgotten', node), uuid) == 1
      and (get_json('claims', uuid) or NONE).node ~= node
    table.insert(nodes, is_old and #nodes + 1 or 1, node)
  end
  put_listing(uuid, nodes)
end

local function replace_instances(node, before, after)
  local state = state_of(node)
  for uuid, old in pairs(before) do
    if not after[uuid] then set_listing(uuid, node, false) end
    if not after[uuid] or not same_charge(old, after[uuid]) then changed_instances[uuid] = true end
    if not after[uuid] or after[uuid].group ~= old.group then count_member(old, -1) end
  end
  state.reported = {}
  for uuid, new in pairs(after) do
    if not before[uuid] then set_listing(uuid, node, true) end
    if not before[uuid] and has_owner(new) then changed_instances[uuid] = true end
    if not before[uuid] or before[uuid].group ~= new.group then count_member(new, 1) end
    for pool, amount in pairs(holdings(new.resources, new.parts)) do
      add_to(state.reported, pool, amount)
    end
  end
  listings[node] = after
  note_change(node)
end

local PLACE_FIELDS = {numa = 'numa', pci = 'pci_devices'} -- by the start of a pool's name

local function field_of(pool)
  return PLACE_FIELDS[string.match(pool, '^(%a+):') or ''] or 'allocations'
end

local function parts_in(field, parts)
  local found = {}
  for pool, amount in pairs(parts or {}) do
    if field_of(pool) == field then found[pool] = amount end
  end
  return found
end

-- Which of the three fields of its place a report gives for an instance, even as none.
local function fields_stated(listed)
  local stated = {numa = listed.numa, pci_devices = listed.pci_devices, allocations = listed.allocations}
  for _, field in ipairs(listed.none or {}) do stated[field] = true end
  return stated
end

-- A claim ends when its node reports the instance anew, or at the claimed size and not just where it was.
local function confirms(listed, claim, before)
  local old = before[listed.uuid]
  if not old then return true end
  for field in pairs(fields_stated(listed)) do
    local place = parts_in(field, listed.parts)
    if same_size(place, parts_in(field, old.parts)) and not same_size(place, parts_in(field, claim.parts)) then
      return false
    end
  end
  return same_size(listed.resources, claim.instance.resources)
end

-- In a Nova cloud, a report has `begun`, and ends the claims that had been written to Placement by then.
local function settle_claims(node, before, after, begun)
  local claimed = redis.call('SMEMBERS', key_for('claimed', node))
  if #claimed == 0 then return end
  local state = state_of(node)
  state.pending, state.claims = {}, 0
  note_change(node)
  for _, uuid in ipairs(claimed) do
    local claim, listed = get_json('claims', uuid), after[uuid]
    if not claim or claim.node ~= node then
      redis.call('SREM', key_for('claimed', node), uuid)
    elseif begun and claim.written and claim.written < begun then
      erase_claim(claim, listed and 'confirmed' or 'removed', listed and node or nil)
    elseif not begun and listed and confirms(listed, claim, before) then
      erase_claim(claim, 'confirmed', node)
    else
      count_claim(claim, 1)
    end
  end
end

-- The fields of a guess that no longer hold: the instance has another size, or the node has lost the cell.
local function fields_outdated(guess, listed, report)
  local outdated, cells = {}, {}
  for _, cell in ipairs(report.cells) do cells[cell] = true end
  for pool, amount in pairs(guess.parts or {}) do
    local cell = string.match(pool, '^numa:(%d+):')
    if cell and not cells[cell] then outdated.numa = true end
    if -amount > (listed.resources[pool] or 0) then outdated.allocations = true end
  end
  for _, class in ipairs(guess.node and {} or {'VCPU', 'PCPU', 'MEMORY_MB'}) do -- only a claim has a node
    if listed.resources[class] ~= guess.instance.resources[class] then outdated.numa = true end
  end
  return outdated
end

-- Devices whose pool has been described anew go to the first of their vendor and product, if there is one.
local function present_pool(pool, report)
  local kind, like = string.match(pool, '^pci:[^:]*:[^:]*:'), nil
  for _, name in ipairs(kind and report.pci_pools or {}) do
    if name == pool then return pool end
    if not like and string.sub(name, 1, #kind) == kind then like = name end
  end
  return like or (not kind and pool)
end

local function add_guessed_place(listed, guess, report)
  local stated, outdated, added = fields_stated(listed), fields_outdated(guess, listed, report), false
  for old_pool, amount in pairs(guess.parts) do
    local field, pool = field_of(old_pool), present_pool(old_pool, report)
    if pool and not (stated[field] or outdated[field]) then
      listed.parts = listed.parts or {}
      add_to(listed.parts, pool, amount)
      listed[field], added = guess.instance[field], true
    end
  end
  return added
end

-- The group of an instance that is new to its node: that of its claim, or of its report anywhere else.
local function group_known_elsewhere(uuid)
  local claim = get_json('claims', uuid)
  local group = claim and claim.instance.group
  for _, node in ipairs(nodes_listing(uuid)) do
    group = group or (listed_on(node)[uuid] or NONE).group
  end
  return group or (not claim and redis.call('HGET', key_for('former', uuid), 'group')) or nil
end

-- Give a listed instance whatever `source` knows of its owner and it does not. Returns whether there was any.
local function add_owner(listed, source)
  local added = false
  for _, field in ipairs(source and OWNER_FIELDS or NONE) do
    if listed[field] == nil and source[field] then listed[field], added = source[field], true end
  end
  return added
end

local function owner_known_elsewhere(uuid)
  local packed = redis.call('HGET', key('owners'), uuid) or redis.call('HGET', key_for('former', uuid), 'owner')
  return packed and cjson.decode(packed)
end

-- Where a report does not give an instance's place, group or owner, its claim or its last report stands.
-- `remembered` is what this function returned to the agent last time, in case Redis has lost that since.
local function with_guesses(report, remembered)
  local before, earlier, claims = listed_on(report.node), by_uuid(remembered), claims_on(report.node)
  local instances, changed = cjson.decode(report.instances), false
  for _, listed in ipairs(instances) do
    local claim, old = claims[listed.uuid], before[listed.uuid] or earlier[listed.uuid]
    local guess = old and {instance = old, parts = old.parts}
    if claim and confirms(listed, claim, before) then guess = claim end
    if guess and guess.parts and add_guessed_place(listed, guess, report) then changed = true end
    if not report.begun then
      changed = add_owner(listed, guess and guess.instance or owner_known_elsewhere(listed.uuid)) or changed
    end
    if not (listed.group or report.begun) then -- a Nova cloud's sync knows every group
      listed.group = (claim and claim.instance.group) or (old and old.group)
      if not (listed.group or old) then listed.group = group_known_elsewhere(listed.uuid) end
      changed = changed or listed.group ~= nil
    end
  end
  return changed and cjson.encode(instances) or report.instances
end

local function other_owner_of_uuid(report)
  local owner = redis.call('HGET', key('uuids'), report.uuid)
  return owner ~= report.node and owner or nil
end

local function set_fields(node, fields)
  local state = state_of(node)
  for field, value in pairs(fields) do
    if field == 'reason' and value == '' then value = nil end
    if state[field] ~= value then
      state[field] = value
      note_change(node)
    end
  end
end

local function write_node(report, instances, agent, up)
  local node = report.node
  if not state_of(node) then
    states[node] = {reported = {}, pending = {}, claims = 0, disabled = false, forced_down = false}
  end
  local facts = redis.call('HGET', key('nodes'), node)
  if facts ~= report.facts then
    put('nodes', node, report.facts)
    if report.failed_builds > 0 and report.failed_builds > (facts and cjson.decode(facts).failed_builds or 0) then
      set_fields(node, {failed_at = math.floor(now / 1000)})
    end
  end
  if state_of(node).uuid ~= report.uuid then
    if state_of(node).uuid then redis.call('HDEL', key('uuids'), state_of(node).uuid) end
    redis.call('HSET', key('uuids'), report.uuid, node)
  end
  set_fields(node, {host = report.host, uuid = report.uuid, shape = report.shape, agent = agent, up = up})
  local before = listed_on(node)
  if redis.call('HGET', key('instances'), node) ~= instances then
    put('instances', node, instances)
    replace_instances(node, before, by_uuid(instances))
  end
  settle_claims(node, before, listed_on(node), report.begun)
  if agent and up then
    redis.call('ZADD', key('beats'), now, node)
  else
    redis.call('ZREM', key('beats'), node)
  end
end

local function remove_node(node)
  if not state_of(node) then return end
  for _, uuid in ipairs(redis.call('SMEMBERS', key_for('claimed', node))) do
    drop_claim(uuid, 'removed')
  end
  replace_instances(node, listed_on(node), {})
  redis.call('HDEL', key('uuids'), state_of(node).uuid)
  redis.call('ZREM', key('beats'), node)
  redis.call('HDEL', key('problems'), node)
  redis.call('HDEL', key('instance_files'), node)
  put('nodes', node, nil)
  put('instances', node, nil)
  states[node] = false
  note_change(node)
end

-- A removed node can leave a state with no report, which keeps it disabled if an agent reports it again.
local function keep_disabled(node, host, reason)
  states[node] = {reported = {}, pending = {}, claims = 0, disabled = true, forced_down = false}
  set_fields(node, {host = host, uuid = '', reason = reason or '', agent = true, up = false})
end

local function is_retired(node)
  return state_of(node) and state_of(node).uuid == ''
end

-- An agent's number comes from the clock, so it goes on rising after Redis loses writes.
local function next_agent_number(node)
  local current = get_json('agents', node)
  local number = math.max(now, current and current.number + 1 or 0)
  redis.call('HSET', key('agents'), node, cjson.encode({number = number, counter = 0}))
  return number
end

-- Why an agent's message must be ignored, if it must.
local function out_of_order(message)
  local current = get_json('agents', message.node)
  if current and message.number < current.number then
    return 'taken over'
  end
  if current and message.number == current.number and message.counter <= current.counter then
    return 'late'
  end
  return nil
end

local function note_message(message, digest)
  local entry = {number = message.number, counter = message.counter, digest = digest}
  redis.call('HSET', key('agents'), message.node, cjson.encode(entry))
end
