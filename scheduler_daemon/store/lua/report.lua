-- One node's full report, or with `remove` its removal.
-- The answer to a report has the instances as they were stored, if guesses were added to them.

local objection = out_of_order(call)
if objection then
  return {identity(), objection}
end
local instances
if call.remove then
  local state = state_of(call.node)
  note_message(call, nil)
  remove_node(call.node)
  if state and (state.disabled or state.forced_down) then keep_disabled(call.node, state.host, state.reason) end
else
  local owner = other_owner_of_uuid(call.report)
  if owner then
    return {identity(), 'uuid in use', owner}
  end
  note_message(call, call.digest)
  instances = with_guesses(call.report, call.remembered)
  local is_new = not state_of(call.node)
  write_node(call.report, instances, not call.stand_in, true)
  if is_new and call.starts_disabled then
    set_fields(call.node, {disabled = true, reason = 'It is new, and enable_new_services is false'})
    note_operator_write()
  end
end
finish()
return {identity(), 'ok', call.report and instances ~= call.report.instances and instances or ''}
