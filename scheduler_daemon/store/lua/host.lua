-- An operator sets flags on nodes, or without `flags` retires them.

note_operator_write()
for _, node in ipairs(call.nodes) do
  if state_of(node) and call.flags then
    set_fields(node, call.flags)
  elseif state_of(node) then
    remove_node(node)
    next_agent_number(node) -- so that its agent, should it return, cannot bring the node back
  end
end
finish()
return 0
