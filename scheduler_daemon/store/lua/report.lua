-- One node's full report, or without `report` its removal.

local objection = out_of_order(call)
if objection then
  return {identity(), objection}
end
if not call.report then
  note_message(call, nil)
  remove_node(call.node)
else
  local owner = other_owner_of_uuid(call.report)
  if owner then
    return {identity(), 'uuid in use', owner}
  end
  note_message(call, call.digest)
  write_node(call.report, not call.stand_in, true)
end
finish()
return {identity(), 'ok'}
