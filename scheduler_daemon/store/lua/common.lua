-- Stands before every script: the call, the store's own record, and the change feed.
-- Redis keeps the writes of a script that fails midway, so each script checks everything before it writes.

local FORMAT = 1
local ENTRY_BYTES = 4096 -- a feed entry closes at this size
local TYPICAL_BYTES = 1024 -- of an entry

local NONE = {} -- only to be read

local call = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)

local keys = {}

local function key(name)
  keys[name] = keys[name] or call.prefix .. ':' .. name
  return keys[name]
end

-- With colons escaped, no node's name can reach into another prefix.
local function key_for(kind, name)
  if string.find(name, '[%%:]') then
    name = string.gsub(name, '[%%:]', {['%'] = '%25', [':'] = '%3A'})
  end
  return call.prefix .. ':' .. kind .. '/' .. name
end

-- One command for many items costs far less than one for each. Lua cannot unpack them all at once.
local function call_with_all(command, name, items)
  for first = 1, #items, 2000 do
    redis.call(command, key(name), unpack(items, first, math.min(first + 1999, #items)))
  end
end

local function get_json(name, field)
  local text = redis.call('HGET', key(name), field)
  return text and cjson.decode(text) or nil
end

local meta = {}
local stored_meta = redis.call('HGETALL', key('meta'))
for index = 1, #stored_meta, 2 do
  meta[stored_meta[index]] = stored_meta[index + 1]
end
if meta.format and tonumber(meta.format) > FORMAT then
  return redis.error_reply('NEWER_FORMAT ' .. meta.format)
end

local function set_meta(field, value)
  redis.call('HSET', key('meta'), field, value)
  meta[field] = value
end

local function meta_number(field)
  return tonumber(meta[field] or 0)
end

local changes, change_bytes, entries_written = {}, 0, 0

-- The feed fills a segment of `feed_length` typical entries, then drops all that came before it.
-- So it holds at most two segments' bytes, however large its entries are.
local function close_entry()
  entries_written = entries_written + 1
  local token, most = call.token .. '.' .. entries_written, tonumber(call.feed_length)
  local bytes, entries = meta_number('segment_bytes') + change_bytes, meta_number('segment_entries') + 1
  local exactness = '~'
  if bytes > most * TYPICAL_BYTES then
    exactness, most, bytes, entries = '=', math.min(most, entries + 1), 0, 0
  end
  local length = string.format('%.0f', most)
  local id = redis.call('XADD', key('feed'), 'MAXLEN', exactness, length, '*', 'token', token, unpack(changes))
  redis.call('HSET', key('meta'), 'head', id, 'token', token, 'segment_bytes', bytes, 'segment_entries', entries)
  meta.head, meta.token, meta.segment_bytes, meta.segment_entries = id, token, bytes, entries
  changes, change_bytes = {}, 0
end

-- Write to a table that workers mirror; without a value, delete.
local function put(name, field, value)
  if value then
    redis.call('HSET', key(name), field, value)
  else
    redis.call('HDEL', key(name), field)
  end
  changes[#changes + 1] = name .. ':' .. field
  changes[#changes + 1] = value or ''
  change_bytes = change_bytes + #field + #(value or '') + 16
  if change_bytes >= ENTRY_BYTES then
    close_entry()
  end
end

if not meta.id and not call.read_only then
  set_meta('format', FORMAT)
  set_meta('id', call.token)
  set_meta('born', now)
  close_entry()
end

-- What only an operator can put back: aggregates, quotas, reservations, hand-written nodes, and disabled or forced-down flags.
local function note_operator_write()
  set_meta('revision', math.max(now, meta_number('revision') + 1))
end

-- The digest of the operators' data, or '' while a change is too new to have one.
local function fingerprint()
  return meta.fingerprint_of == meta.revision and meta.fingerprint or ''
end

-- Callers keep this and send it back as `known`. A store that has forgotten it has lost data.
local function identity()
  local aggregates = redis.call('EXISTS', key('aggregates')) > 0
  local curated = aggregates or redis.call('EXISTS', key('curated'), key('quotas'), key('reservations')) > 0
  return cjson.encode({
    id = meta.id or '',
    mark = table.concat({meta.format or '', meta.id or '', meta.revision or '', meta.fingerprint_of or ''}, ':'),
    revision = curated and meta_number('revision') or 0,
    fingerprint = fingerprint(),
    agents = redis.call('EXISTS', key('beats')) > 0,
    aggregates = aggregates,
  })
end

-- Callers that remember no later revision than this one raise no more alarms.
local function end_loss(revision)
  set_meta('vouched', math.max(revision, meta_number('vouched')))
  redis.call('HDEL', key('meta'), 'lost', 'lost_revision', 'lost_fingerprint')
  meta.lost = nil
end

local function end_loss_if_restored()
  if meta.lost and fingerprint() ~= '' and fingerprint() == meta.lost_fingerprint then
    end_loss(meta_number('lost_revision'))
  end
end

if call.known and not call.read_only then
  local known = call.known
  local replaced = known.id ~= meta.id
  local forgotten = replaced or known.revision > meta_number('revision')
  if forgotten and known.revision > meta_number('vouched') then
    if meta.lost ~= 'aggregates' then set_meta('lost', known.aggregates and 'aggregates' or 'nodes') end
    local latest = meta_number('lost_revision')
    if known.revision > latest or (known.revision == latest and known.fingerprint ~= '') then
      set_meta('lost_revision', known.revision)
      set_meta('lost_fingerprint', known.fingerprint)
    end
    end_loss_if_restored()
  end
  -- Once the sync of a Nova cloud has made a pass, there is no agent to wait for.
  if replaced and known.agents and not meta.refilling and not meta.sync_done then
    set_meta('refilling', now)
  end
end

-- Why nothing may be scheduled now, if anything.
local function hold()
  if meta.lost then
    return 'lost'
  end
  if now < meta_number('born') + call.recovery_time then
    if meta.refilling or (redis.call('EXISTS', key('nodes')) == 0 and not (meta.vouched or meta.revision)) then
      return 'refilling'
    end
  end
  -- Redis may have come back with older reports, which each agent's next heartbeat confirms or replaces.
  if meta.restarted and now < meta_number('restarted') + call.recovery_time then
    if redis.call('ZCOUNT', key('beats'), '-inf', meta.restarted) > 0 then
      return 'restarted'
    end
  end
  return nil
end
