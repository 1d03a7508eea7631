-- Drop pending claims. Returns how many there were.

local dropped = 0
for _, uuid in ipairs(call.instances) do
  if drop_claim(uuid) then dropped = dropped + 1 end
end
finish()
return dropped
