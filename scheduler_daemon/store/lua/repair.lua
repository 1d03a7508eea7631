-- Work out again what follows from reports and claims. The caller only says where to look.

local function repair_listing(uuid, suspects)
  local listing, seen = {}, {}
  for _, nodes in ipairs({nodes_listing(uuid), suspects}) do
    for _, node in ipairs(nodes) do
      if not seen[node] and listed_on(node)[uuid] then listing[#listing + 1] = node end
      seen[node] = true
    end
  end
  put_listing(uuid, listing)
end

local function repair_lease(uuid)
  local claim, ends = get_json('claims', uuid), redis.call('ZSCORE', key('leases'), uuid)
  if not claim then
    redis.call('ZREM', key('leases'), uuid)
  elseif not state_of(claim.node) or (ends and tonumber(ends) <= now and may_expire(uuid, ends)) then
    drop_claim(uuid, state_of(claim.node) and 'expired' or 'removed')
  else
    if not ends then lease({uuid}) end
    redis.call('SADD', key_for('claimed', claim.node), uuid)
  end
end

local function repair_membership(uuid, group)
  local claim = get_json('claims', uuid)
  local count = claim and claim.instance.group == group and 1 or 0
  for _, node in ipairs(nodes_listing(uuid)) do
    if listed_on(node)[uuid].group == group then count = count + 1 end
  end
  redis.call('HSET', key_for('group', group), uuid, count + 1)
  count_member({uuid = uuid, group = group}, -1)
end

local function repair_totals(node)
  local state = state_of(node)
  if not state then
    redis.call('DEL', key_for('claimed', node))
    return
  end
  replace_instances(node, listed_on(node), listed_on(node))
  state.pending, state.claims = {}, 0
  for _, uuid in ipairs(redis.call('SMEMBERS', key_for('claimed', node))) do
    local claim = get_json('claims', uuid)
    if claim and claim.node == node then
      count_claim(claim, 1)
    else
      redis.call('SREM', key_for('claimed', node), uuid)
    end
  end
end

for _, instance in ipairs(call.instances or {}) do
  repair_listing(instance.uuid, instance.nodes)
  repair_lease(instance.uuid)
  changed_instances[instance.uuid] = true
  for _, group in ipairs(instance.groups) do repair_membership(instance.uuid, group) end
end
for _, node in ipairs(call.nodes or {}) do repair_totals(node) end
finish()
if call.shared then
  redis.call('DEL', key('shared'))
  for _, node in ipairs(redis.call('HKEYS', key('states'))) do
    for pool, amount in pairs(shared_use(state_of(node))) do
      redis.call('HINCRBY', key('shared'), pool, string.format('%.0f', amount))
    end
  end
end
if call.accounts then
  redis.call('DEL', key('accounts'))
  for _, packed in ipairs(redis.call('HVALS', key('owners'))) do count_charge(cjson.decode(packed), 1) end
  save_accounts()
end
return 0
