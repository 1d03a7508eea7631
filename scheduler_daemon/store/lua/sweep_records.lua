-- Forget the boot record of an instance that two checks in a row find nowhere. Returns whether more are due.
-- One check would not do, since a host may leave an instance out for a while.

local SWEEP_BATCH = 200

if hold() then return 0 end
local due = redis.call('ZRANGEBYSCORE', key('boot_record_checks'), '-inf', now, 'LIMIT', 0, SWEEP_BATCH)
for _, uuid in ipairs(due) do
  local old = get_json('boot_records', uuid)
  local new = old
  if old and redis.call('HEXISTS', key('claims'), uuid) == 0 then
    local is_missing = redis.call('HEXISTS', key('where'), uuid) == 0
    new = not (is_missing and old.missing) and without_history(old) or nil
    if new and is_missing then new.missing = true end
  end
  put_record(uuid, old, new)
  -- Release 1's agents end instances without a word to the accounts.
  if not new or new.missing then changed_instances[uuid] = true end
end
finish()
return #due == SWEEP_BATCH and 1 or 0
