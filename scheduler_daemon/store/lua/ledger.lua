-- Node states and claims. On a node an instance uses, in each pool, the larger of its report and its claim.

local INSTANCE_POOL = 'instances'
local SETTLED_SECONDS = 30 * 60

local states, changed_states, shared_when_read = {}, {}, {}

local function is_shared(pool)
  return string.byte(pool) == 115 and string.sub(pool, 1, 7) == 'shared:' -- most fail at the s
end

local function with_shared(use, totals)
  for pool, amount in pairs(totals) do
    if is_shared(pool) then
      use = use or {}
      use[pool] = (use[pool] or 0) + amount
    end
  end
  return use
end

-- A shared pool is counted on each node like any other, and the hash `shared` holds the sums.
local function shared_use(state)
  local use = state and with_shared(with_shared(nil, state.reported), state.pending)
  for _, room in pairs(state and state.reserved or NONE) do use = with_shared(use, room.shared or NONE) end
  return use or NONE
end

-- Changes to a state stay in memory until `finish`, so a script can try a plan and walk away.
local function state_of(node)
  if states[node] == nil then
    local state = get_json('states', node)
    if state then
      state.reported, state.pending = state.reported or {}, state.pending or {}
    end
    states[node], shared_when_read[node] = state or false, shared_use(state)
  end
  return states[node] or nil
end

local function note_change(node)
  changed_states[node] = true
end

local function add_to(totals, pool, amount)
  local sum = (totals[pool] or 0) + amount
  totals[pool] = sum ~= 0 and sum or nil
end

local function unsaved_shared_use()
  local change = {}
  for node in pairs(changed_states) do
    for pool, amount in pairs(shared_use(states[node])) do add_to(change, pool, amount) end
    for pool, amount in pairs(shared_when_read[node]) do add_to(change, pool, -amount) end
  end
  return change
end

-- A node is silent if its agent was last heard at this time or earlier.
local function silence_time()
  return math.max(now - call.down_time, meta_number('restarted'))
end

local function is_alive(node)
  local state = state_of(node)
  if not (state and state.up) then
    return false
  end
  local beat = state.agent and redis.call('ZSCORE', key('beats'), node)
  return not beat or tonumber(beat) > silence_time()
end

local function has_live_agent(node)
  return is_alive(node) and state_of(node).agent
end

local function is_usable(node)
  return is_alive(node) and not state_of(node).disabled and not state_of(node).forced_down
end

-- Without the changes to shared pools that `finish` has yet to save.
local function use_of(state, pool)
  if is_shared(pool) then
    return tonumber(redis.call('HGET', key('shared'), pool) or 0)
  end
  return (state.reported[pool] or 0) + (state.pending[pool] or 0)
end

local function by_uuid(packed)
  local instances = {}
  for _, instance in ipairs(cjson.decode(packed or '[]')) do
    instances[instance.uuid] = instance
  end
  return instances
end

local listings = {}

local function listed_on(node)
  listings[node] = listings[node] or by_uuid(redis.call('HGET', key('instances'), node) or nil)
  return listings[node]
end

local function nodes_listing(uuid)
  return get_json('where', uuid) or NONE
end

local function claims_on(node)
  local claims = {}
  for _, uuid in ipairs(redis.call('SMEMBERS', key_for('claimed', node))) do
    claims[uuid] = get_json('claims', uuid)
  end
  return claims
end

local function report_of(uuid, node)
  for _, name in ipairs(nodes_listing(uuid)) do
    if name == node then
      return listed_on(node)[uuid]
    end
  end
  return nil
end

-- `parts` is what an instance's place among its node's cells, devices and providers adds to its resources.
local function holdings(resources, parts)
  local held = {[INSTANCE_POOL] = 1}
  for pool, amount in pairs(resources) do add_to(held, pool, amount) end
  for pool, amount in pairs(parts or NONE) do add_to(held, pool, amount) end
  return held
end

-- What a claim holds beyond the node's report of the same instance.
local function beyond_report(claim)
  local extra = holdings(claim.instance.resources, claim.parts)
  local reported = not claim.adds and report_of(claim.instance.uuid, claim.node)
  for pool, amount in pairs(reported and holdings(reported.resources, reported.parts) or NONE) do
    extra[pool] = math.max((extra[pool] or 0) - amount, 0)
  end
  return extra
end

-- Add a claim to its node's totals, or with a sign of -1 take it out. `extra` is beyond_report, if known.
local function count_claim(claim, sign, extra)
  local state = state_of(claim.node)
  if state then
    for pool, amount in pairs(extra or beyond_report(claim)) do
      add_to(state.pending, pool, sign * amount)
    end
    state.claims = state.claims + sign
    note_change(claim.node)
  end
end

local function note_former(uuid, field, value)
  redis.call('HSET', key_for('former', uuid), field, value)
  redis.call('EXPIRE', key_for('former', uuid), SETTLED_SECONDS)
end

-- A group's hash counts the reports and claims that name each member.
local function count_member(instance, sign)
  if instance.group then
    local members = key_for('group', instance.group)
    if redis.call('HINCRBY', members, instance.uuid, sign) <= 0 then
      redis.call('HDEL', members, instance.uuid)
      -- It may yet be reported, late or after a gap, by a host that does not know its group.
      note_former(instance.uuid, 'group', instance.group)
      if redis.call('EXISTS', members) == 0 then redis.call('HDEL', key('policies'), instance.group) end
    end
  end
end

-- For `audit`, a group's hard policy is kept for as long as the group has members.
local function note_policy(group, packed)
  if redis.call('EXISTS', key_for('group', group)) == 1 then
    redis.call('HSET', key('policies'), group, packed)
  end
end

local function lease(uuids)
  local ends, items = string.format('%.0f', now + call.claim_ttl), {}
  for index, uuid in ipairs(uuids) do
    items[2 * index - 1], items[2 * index] = ends, uuid
  end
  call_with_all('ZADD', 'leases', items)
end

local RECHECK_TIME = math.floor(math.min(1000, call.claim_ttl / 2))

-- Only an agent that has been heard since about the lease's end shows that the instance is not running.
local function may_expire(uuid, lease_end)
  local claim = get_json('claims', uuid)
  local state = claim and state_of(claim.node)
  if not (state and state.agent) or state.forced_down or redis.call('EXISTS', key('sync_leader')) == 1 then
    return true
  end
  local beat = is_alive(claim.node) and redis.call('ZSCORE', key('beats'), claim.node)
  return beat and tonumber(beat) >= tonumber(lease_end) - RECHECK_TIME
end

local function put_claim(claim)
  put('claims', claim.instance.uuid, cjson.encode(claim))
end

-- `finish` brings accounts and the marks on victims up to date with these.
local changed_instances, ended_evictions = {}, {}

local function has_owner(instance)
  return instance.project_id or instance.preemptible
end

-- It still needs a lease.
local function record_claim(claim)
  if has_owner(claim.instance) then
    changed_instances[claim.instance.uuid] = true
  else
    redis.call('HDEL', key_for('former', claim.instance.uuid), 'owner')
  end
  put_claim(claim)
  note_claim_event(claim, state_of(claim.node).host, 'created')
  redis.call('SADD', key_for('claimed', claim.node), claim.instance.uuid)
  count_member(claim.instance, 1)
end

-- `outcome` is what a late copy of the request will learn: the node that confirmed, or '' for replaced.
local function erase_claim(claim, why, outcome)
  local uuid = claim.instance.uuid
  note_claim_event(claim, (state_of(claim.node) or NONE).host or '', why)
  if has_owner(claim.instance) then changed_instances[uuid] = true end
  if claim.evict then table.insert(ended_evictions, {claim = claim, confirmed = outcome == claim.node}) end
  put('claims', uuid, nil)
  redis.call('ZREM', key('leases'), uuid)
  redis.call('SREM', key_for('claimed', claim.node), uuid)
  count_member(claim.instance, -1)
  if claim.image and redis.call('HINCRBY', key('image_claims'), claim.image, -1) <= 0 then
    redis.call('HDEL', key('image_claims'), claim.image)
    put('images', claim.image, nil)
  end
  if claim.origin and outcome == claim.node then note_former(uuid, 'confirmed', cjson.encode(claim.origin)) end
  for _, request in ipairs(outcome and claim.requests or NONE) do
    redis.call('HSET', key_for('settled', request), uuid, outcome)
    redis.call('EXPIRE', key_for('settled', request), SETTLED_SECONDS)
  end
end

local function drop_claim(uuid, why)
  local claim = get_json('claims', uuid)
  if claim then
    erase_claim(claim, why)
    count_claim(claim, -1)
    -- A new instance may yet be reported, and keeps its record. One that has not moved goes back to its last.
    local record = claim.recorded and get_json('boot_records', uuid)
    if record and (record.before or #nodes_listing(uuid) > 0) then put_record(uuid, record, record.before) end
  end
  return claim
end
