-- A batch of nodes from a fleet file. Returns how many were left to their live agents.

for _, entry in ipairs(call.entries) do
  local owner = not has_live_agent(entry.report.node) and other_owner_of_uuid(entry.report)
  if owner then
    return redis.error_reply('UUID_IN_USE ' .. entry.report.uuid)
  end
end

note_operator_write()
local left_alone = 0
for _, entry in ipairs(call.entries) do
  local node = entry.report.node
  if has_live_agent(node) then
    left_alone = left_alone + 1
  else
    write_node(entry.report, entry.agent, not entry.agent)
    if entry.failed_at > 0 then set_fields(node, {failed_at = entry.failed_at}) end
    -- Without a digest, the next heartbeat of an agent that returns brings a full report.
    local last_message = get_json('agents', node)
    if last_message then
      last_message.node = node
      note_message(last_message, nil)
    end
  end
  set_fields(node, {disabled = entry.disabled, forced_down = entry.forced_down, reason = entry.reason})
  for _, claim in ipairs(entry.pending) do
    local instance = claim.instance
    local held, reported = get_json('claims', instance.uuid), report_of(instance.uuid, node)
    if held and held.node == node and same_size(held.instance.resources, instance.resources) then
      lease({instance.uuid})
    elseif not (reported and same_size(reported.resources, instance.resources)) then
      drop_claim(instance.uuid, '')
      count_claim(claim, 1)
      record_claim(claim)
      lease({instance.uuid})
    end
  end
end
for group, packed in pairs(call.policies or {}) do note_policy(group, packed) end
finish()
return left_alone
