-- Applying one batch of an operator's change. Nothing here may fail, or the batches behind it would be stuck.

local FORGOTTEN_SECONDS = 90 * 24 * 60 * 60 -- longer than a host stays dead

local function was_reported_by_an_agent(node)
  return state_of(node) and state_of(node).agent and redis.call('HEXISTS', key('agents'), node) == 1
end

-- A file that says nothing of an instance's owner leaves the one that its claim gave it.
local function with_claimed_owners(report)
  local instances, changed = cjson.decode(report.instances), false
  for _, listed in ipairs(redis.call('EXISTS', key('owners')) == 1 and instances or NONE) do
    if not listed.project_id and listed.preemptible == nil and (get_json('boot_records', listed.uuid) or NONE).placed then
      changed = add_owner(listed, get_json('owners', listed.uuid)) or changed
    end
  end
  return changed and cjson.encode(instances) or report.instances
end

local function load_node(entry)
  local node = entry.report.node
  if is_retired(node) and not entry.agent then
    set_fields(node, {disabled = false, reason = ''})
  elseif is_retired(node) or was_reported_by_an_agent(node) then
    return
  end
  if not other_owner_of_uuid(entry.report) then
    write_node(entry.report, with_claimed_owners(entry.report), entry.agent, not entry.agent)
    if entry.failed_at > 0 then set_fields(node, {failed_at = entry.failed_at}) end
  end
end

-- An agent that has restarted since Redis lost its data no longer knows whose its instances are.
local function restore_owners(owners)
  local nodes = {}
  for uuid in pairs(owners) do
    for _, node in ipairs(nodes_listing(uuid)) do nodes[node] = true end
  end
  for node in pairs(nodes) do
    local before, instances, changed = listed_on(node), cjson.decode(redis.call('HGET', key('instances'), node)), false
    for _, listed in ipairs(instances) do
      if not listed.project_id and listed.preemptible == nil then changed = add_owner(listed, owners[listed.uuid]) or changed end
    end
    if changed then
      local packed = cjson.encode(instances)
      put('instances', node, packed)
      replace_instances(node, before, by_uuid(packed))
    end
  end
end

local function set_flags(node, flags)
  if is_retired(node) and flags.disabled == false then
    remove_node(node)
  elseif state_of(node) then
    set_fields(node, flags)
  end
end

-- The caller has found that it fits, but a worker may have claimed the room since.
local function load_claim(claim, limits)
  local state, uuid = state_of(claim.node), claim.instance.uuid
  if not state or is_retired(claim.node) or get_json('claims', uuid) then return end
  local extra = beyond_report(claim)
  for _, victim in ipairs(claim.evict or NONE) do
    if (get_json('victims', victim) or claim).node ~= claim.node then return end
  end
  for pool, limit in pairs(limits) do
    local unsaved = is_shared(pool) and unsaved_shared_use()[pool] or 0
    if (extra[pool] or 0) > 0 and use_of(state, pool) + unsaved + extra[pool] > limit then return end
  end
  count_claim(claim, 1, extra)
  record_claim(claim)
  lease({uuid})
  for _, victim in ipairs(claim.evict or NONE) do put('victims', victim, cjson.encode({node = claim.node})) end
end

-- If the node's agent comes back, it sends its report again, which has the last word.
local function forget_instance(node, uuid)
  if not state_of(node) or has_live_agent(node) then return end
  if (get_json('claims', uuid) or NONE).node == node then drop_claim(uuid, 'removed') end
  local before, kept = listed_on(node), {}
  if not before[uuid] then return end
  for _, instance in ipairs(cjson.decode(redis.call('HGET', key('instances'), node))) do
    if instance.uuid ~= uuid then kept[#kept + 1] = instance end
  end
  local packed, agent = #kept > 0 and cjson.encode(kept) or '[]', get_json('agents', node)
  put('instances', node, packed)
  replace_instances(node, before, by_uuid(packed))
  redis.call('HSET', key_for('forgotten', node), uuid, 1)
  redis.call('EXPIRE', key_for('forgotten', node), FORGOTTEN_SECONDS)
  if agent then note_message({node = node, number = agent.number, counter = agent.counter}, nil) end
end

local function apply_batch(batch)
  write_aggregates(batch.aggregates or NONE)
  if batch.aggregates_follow then set_meta('changing', 1) else redis.call('HDEL', key('meta'), 'changing') end
  for _, retired in ipairs(batch.retire or NONE) do
    remove_node(retired.node)
    next_agent_number(retired.node) -- which stops its agent
    keep_disabled(retired.node, retired.host, retired.reason)
  end
  for _, retired in ipairs(batch.retired_earlier or NONE) do
    if state_of(retired.node) then
      set_fields(retired.node, {disabled = true, reason = retired.reason})
    else
      keep_disabled(retired.node, retired.host, retired.reason)
    end
  end
  for _, pair in ipairs(batch.forget or NONE) do forget_instance(pair[1], pair[2]) end
  for _, entry in ipairs(batch.nodes or NONE) do load_node(entry) end
  restore_owners(batch.owners or NONE)
  for node, flags in pairs(batch.flags or NONE) do set_flags(node, flags) end
  for _, pending in ipairs(batch.claims or NONE) do load_claim(pending.claim, pending.limits or NONE) end
  for _, change in ipairs(batch.quotas or NONE) do write_quota(change) end
  for _, write in ipairs(batch.reservations or NONE) do write_reservation(write) end
  for group, packed in pairs(batch.policies or NONE) do note_policy(group, packed) end
  for uuid, loaded in pairs(batch.boot_records or NONE) do
    local old = get_json('boot_records', uuid)
    -- What a claim has recorded is newer than any file, unless that file is what describes the node.
    if not old or (loaded.replaces and not get_json('claims', uuid)) then
      put_record(uuid, old, {request = loaded.request, basis = loaded.basis, placed = loaded.placed or (old and old.placed)})
    end
  end
  finish(batch.requests)
end
