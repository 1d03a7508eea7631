-- Sweep what has timed out, return the feed after the caller's position, and locate a request's instances.

local SWEEP_BATCH = 200
local FEED_PAGE = 200

local more, expired, is_full = false, 0, false
if not call.read_only then
  local silent = redis.call('ZRANGEBYSCORE', key('beats'), '-inf', now - call.down_time, 'LIMIT', 0, SWEEP_BATCH)
  if #silent > 0 or now - meta_number('swept') > math.min(call.down_time / 10, 2000) then
    -- A full Redis refuses heartbeats too, so there silence proves nothing. Only a script's first write can tell.
    is_full = type(redis.pcall('HSET', key('meta'), 'swept', now)) == 'table'
  end
  if #silent > 0 and not is_full and meta.swept then
    if now - meta_number('swept') > call.down_time / 2 then
      -- No worker was heard either, so it may be Redis that was away, and these nodes may be well.
      set_meta('doubtful_until', now + math.min(call.recovery_time, call.down_time))
    end
  end
  for _, node in ipairs(is_full and {} or silent) do
    redis.call('ZREM', key('beats'), node)
    if state_of(node) then
      state_of(node).up = false
      note_change(node)
    end
  end
  local ended = redis.call('ZRANGEBYSCORE', key('leases'), '-inf', now, 'LIMIT', 0, SWEEP_BATCH)
  for _, uuid in ipairs(ended) do
    redis.call('ZREM', key('leases'), uuid)
    if drop_claim(uuid) then expired = expired + 1 end
  end
  finish()
  more = #ended == SWEEP_BATCH or (#silent == SWEEP_BATCH and not is_full)
end

local entries = {}
if call.seen_token ~= (meta.token or '') then
  -- The caller's last entry comes too. If it is gone or has another token, history was trimmed or rewritten.
  entries = call.seen_id and redis.call('XRANGE', key('feed'), call.seen_id, '+', 'COUNT', FEED_PAGE) or {}
  if #entries == 0 or entries[1][2][2] ~= call.seen_token then
    local head = meta.head and redis.call('XRANGE', key('feed'), meta.head, meta.head)
    if head and #head == 0 and not call.read_only then
      close_entry() -- the feed was emptied, and a reader needs an entry to hold on to
    end
    return {identity(), expired, 'reload', meta.head or '', meta.token or ''}
  end
  more = more or #entries == FEED_PAGE
  table.remove(entries, 1)
end
if more then
  return {identity(), expired, 'more', entries}
end

local members = call.group and redis.call('HKEYS', key_for('group', call.group)) or {}
local reported = {}
for _, uuids in ipairs({call.instances or {}, members}) do
  for _, uuid in ipairs(uuids) do
    local nodes = redis.call('HGET', key('where'), uuid)
    if nodes then reported[#reported + 1] = {uuid, nodes} end
  end
end
local settled = {}
for _, uuid in ipairs(call.request and redis.call('HKEYS', key_for('settled', call.request)) or {}) do
  settled[#settled + 1] = {uuid, redis.call('HGET', key_for('settled', call.request), uuid)}
end
local status = is_full and 'full' or hold() or (now < meta_number('doubtful_until') and 'doubtful') or 'current'
-- A reader that may not sweep learns what a sweep would take. In a later call, a worker might have taken it.
local overdue = call.read_only and {
  redis.call('ZRANGEBYSCORE', key('leases'), '-inf', now),
  redis.call('ZRANGEBYSCORE', key('beats'), '-inf', now - call.down_time),
} or {}
return {identity(), expired, status, entries, overdue, reported, members, settled, now}
