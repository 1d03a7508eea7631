-- Drop pending claims; with `digest`, only those that its request made. Returns how many were dropped.

local is_copy = answered_at()

-- A conductor may use one request id throughout, so a copy still drops a claim that was made under that id.
local function may_drop(claim)
  return not was_sent_before(claim.origin)
    and not (is_copy and (claim.origin or NONE).id ~= call.origin.id)
    and (not call.digest or claim.digest == call.digest)
end

local dropped = 0
for _, uuid in ipairs(call.instances) do
  local claim = get_json('claims', uuid)
  if claim and may_drop(claim) and drop_claim(uuid, 'released') then
    dropped = dropped + 1
    if claim.recorded and #nodes_listing(uuid) == 0 then put_record(uuid, get_json('boot_records', uuid), nil) end
  end
end
for _, uuid in ipairs(call.origin and call.origin.sender and call.instances or NONE) do
  if not was_sent_before(former_origin(uuid, 'released')) then note_former(uuid, 'released', cjson.encode(call.origin)) end
end
if call.request then note_answered() end
finish()
return dropped
