-- A call that has timed out can still arrive, after its conductor has moved on to a later claim.
-- `call.origin` has a digest of the request id and, if the caller numbers its calls, its `sender` and `sequence`.

local function was_sent_before(claim)
  local own, other = call.origin or NONE, claim.origin or NONE
  return own.sender and own.sender == other.sender and own.sequence < other.sequence
end

local function was_answered()
  return call.request and redis.call('EXISTS', key_for('applied', call.request)) == 1
end

local function note_answered()
  redis.call('SET', key_for('applied', call.request), 1, 'EX', SETTLED_SECONDS)
end
