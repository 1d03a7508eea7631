-- Sweep what has timed out, return the feed after the caller's position, and locate a request's instances.

local SWEEP_BATCH = 200
local FEED_PAGE = 200

-- Only a script's first write can tell whether Redis is full.
local function refuses_writes()
  return type(redis.pcall('HSET', key('meta'), 'swept', now)) == 'table'
end

local is_full = false

-- A restart or a failover may have lost the latest writes, even if no client is left to remember them.
local function note_restart()
  local info = redis.pcall('INFO', 'server') -- an ACL may forbid it
  local run_id = type(info) == 'string' and string.match(info, 'run_id:(%x+)')
  if run_id and run_id ~= meta.run_id then
    is_full = refuses_writes()
    if is_full then return end
    local started = now - 1000 * (tonumber(string.match(info, 'uptime_in_seconds:(%d+)')) + 1)
    if meta.run_id or meta_number('born') < started then set_meta('restarted', meta.run_id and now or started) end
    set_meta('run_id', run_id)
  end
end

local more, expired = false, 0
if not call.read_only then
  note_restart()
  local silent = hold() == 'restarted' and NONE
    or redis.call('ZRANGEBYSCORE', key('beats'), '-inf', silence_time(), 'LIMIT', 0, SWEEP_BATCH)
  if #silent > 0 or now - meta_number('swept') > math.min(call.down_time / 10, 2000) then
    -- A full Redis refuses heartbeats too, so there silence proves nothing.
    is_full = is_full or refuses_writes()
    if not is_full and redis.call('EXISTS', key('claims')) == 0 then -- release 1 ends claims and leaves their images
      for _, image in ipairs(redis.call('HKEYS', key('images'))) do
        put('images', image, nil)
        redis.call('HDEL', key('image_claims'), image)
      end
    end
  end
  if is_full then -- the feed is the one thing that can be given back
    redis.pcall('XTRIM', key('feed'), 'MAXLEN', math.ceil(redis.call('XLEN', key('feed')) / 2))
  end
  if #silent > 0 and not is_full and meta.swept then
    if now - meta_number('swept') > call.down_time / 2 then
      -- No worker was heard either, so it may be Redis that was away, and these nodes may be well.
      set_meta('doubtful_until', now + math.min(call.recovery_time, call.down_time))
    end
    if silence_time() == meta_number('restarted') then
      -- Their agents may still be talking to the old primary.
      set_meta('doubtful_until', math.max(meta_number('doubtful_until'), silence_time() + call.down_time))
    end
  end
  for _, node in ipairs(is_full and {} or silent) do
    redis.call('ZREM', key('beats'), node)
    if state_of(node) then
      state_of(node).up = false
      note_change(node)
    end
  end
  local ended = redis.call('ZRANGEBYSCORE', key('leases'), '-inf', now, 'WITHSCORES', 'LIMIT', 0, SWEEP_BATCH)
  for index = 1, #ended, 2 do
    local uuid = ended[index]
    redis.call('ZREM', key('leases'), uuid)
    if not may_expire(uuid, ended[index + 1]) then
      redis.call('ZADD', key('leases'), string.format('%.0f', now + math.max(RECHECK_TIME, 1)), uuid)
    elseif drop_claim(uuid, 'expired') then
      expired = expired + 1
    end
  end
  finish()
  more = #ended == 2 * SWEEP_BATCH or (#silent == SWEEP_BATCH and not is_full)
end

local entries = {}
if call.seen_token ~= (meta.token or '') then
  -- The caller's last entry comes too. If it is gone or has another token, history was trimmed or rewritten.
  entries = call.seen_id and redis.call('XRANGE', key('feed'), call.seen_id, '+', 'COUNT', FEED_PAGE) or {}
  if #entries == 0 or entries[1][2][2] ~= call.seen_token then
    -- Trimming would have taken the older entries too, so Redis has gone back to an earlier state.
    if call.seen_id and not call.read_only and #redis.call('XRANGE', key('feed'), '-', call.seen_id, 'COUNT', 1) > 0 then
      set_meta('restarted', now)
    end
    local head = meta.head and redis.call('XRANGE', key('feed'), meta.head, meta.head)
    if head and #head == 0 and not call.read_only then
      close_entry() -- the feed was emptied, and a reader needs an entry to hold on to
    end
    return {identity(), expired, 'reload', {meta.head or '', meta.token or ''}}
  end
  more = more or #entries == FEED_PAGE
  table.remove(entries, 1)
end
if more or (meta.changing and not is_full) then
  return {identity(), expired, more and 'more' or 'changing', entries}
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
local overdue = {}
if call.read_only then
  local ended, claims = redis.call('ZRANGEBYSCORE', key('leases'), '-inf', now, 'WITHSCORES'), {}
  for index = 1, #ended, 2 do
    if may_expire(ended[index], ended[index + 1]) then claims[#claims + 1] = ended[index] end
  end
  overdue = {claims, redis.call('ZRANGEBYSCORE', key('beats'), '-inf', silence_time()), redis.call('EXISTS', key('unfinished')), events_are_on() and meta.event_position or '0'}
end
local quota = call.project and redis.call('HGET', key('quotas'), call.project) or ''
local account = (quota ~= '' or call.draws) and call.project and redis.call('HGET', key('accounts'), call.project) or ''
return {identity(), expired, status, entries, overdue, reported, members, settled, now, quota, account}
