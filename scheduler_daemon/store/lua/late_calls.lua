-- A call that has timed out can still arrive, after its conductor has moved on to a later claim.
-- An origin has `id`, a digest of the request id, and `sender` and `sequence` if the caller numbers its calls.
-- That of a claim also has `at`, when it was made.

local function was_sent_before(origin)
  local own = call.origin or NONE
  return origin and own.sender and own.sender == origin.sender and own.sequence < origin.sequence
end

-- `kind` is confirmed, for the instance's last claim that was, or released, for its last numbered release.
local function former_origin(uuid, kind)
  local packed = redis.call('HGET', key_for('former', uuid), kind)
  return packed and cjson.decode(packed)
end

-- When a call with these arguments and this request id was first answered, if one was.
local function answered_at()
  return call.request and tonumber(redis.call('GET', key_for('applied', call.request)) or '')
end

local function note_answered()
  redis.call('SET', key_for('applied', call.request), string.format('%.0f', now), 'NX', 'EX', SETTLED_SECONDS)
end
