-- Drop pending claims; with `digest`, only those that its request made. Returns how many were dropped.

local is_copy = was_answered()

-- A conductor may use one request id throughout, so a copy still drops a claim that was made under that id.
local function may_drop(claim)
  return not was_sent_before(claim)
    and not (is_copy and (claim.origin or NONE).id ~= call.origin.id)
    and (not call.digest or claim.digest == call.digest)
end

local dropped = 0
for _, uuid in ipairs(call.instances) do
  local claim = get_json('claims', uuid)
  if claim and may_drop(claim) and drop_claim(uuid) then dropped = dropped + 1 end
end
if call.request then note_answered() end
finish()
return dropped
