-- What each instance was booted with, and where it was placed. Each distinct request is stored once.
-- Only workers, the sync and loads write records, so a host's agent need know nothing of them.
-- A record has `request`, a digest, and `placed`. While a move may still fail, `before` is the record that it replaced.

local RECORD_CHECK_TIME = 30 * 60 * 1000

local request_changes, record_checks = {}, {}

local function count_requests(record, sign)
  for _, each in ipairs({record, record and record.before}) do
    if each.request then request_changes[each.request] = (request_changes[each.request] or 0) + sign end
  end
end

-- Without `new`, delete. `save_records` must follow.
local function put_record(uuid, old, new)
  count_requests(old, -1)
  count_requests(new, 1)
  if new then
    redis.call('HSET', key('boot_records'), uuid, cjson.encode(new))
    record_checks[#record_checks + 1] = string.format('%.0f', now + RECORD_CHECK_TIME)
    record_checks[#record_checks + 1] = uuid
  else
    redis.call('HDEL', key('boot_records'), uuid)
    redis.call('ZREM', key('boot_record_checks'), uuid)
  end
end

local function without_history(record)
  return record and {request = record.request, basis = record.basis, placed = record.placed}
end

-- `texts` has, by digest, every request that the new records name.
local function save_records(texts)
  for digest, change in pairs(request_changes) do
    local uses = redis.call('HINCRBY', key('request_uses'), digest, change)
    if uses <= 0 then
      redis.call('HDEL', key('request_uses'), digest)
      redis.call('HDEL', key('requests'), digest)
    elseif uses == change and texts and texts[digest] then
      redis.call('HSET', key('requests'), digest, texts[digest])
    end
  end
  call_with_all('ZADD', 'boot_record_checks', record_checks)
  request_changes, record_checks = {}, {}
end
