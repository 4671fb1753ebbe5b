-- KEYS[1] is the store's prefix. ARGV is a function's name and its arguments.
-- A function returns strings: 'ok' and its results, or the name of a refusal.
-- None writes before it has done all its checks, as a script cannot roll back.
--
--   thread:ID   hash, the row          index:NAME   sorted set of updated .. ID
--   log:ID      list of records        wake         sorted set of wake .. ID
--   inbox:ID    list of messages       keys         sorted set of item keys
--   item:KEY    hash                   expiry       sorted set of expires .. KEY

local prefix, call = KEYS[1], redis.call
local never, ok = '000000000000000000', { 'ok' }

local function int(n) return string.format('%.0f', n) end

-- stamp returns the time that is some microseconds from now.
local clock
local function stamp(from_now)
	clock = clock or call('TIME')
	local micros = clock[2] + from_now
	local rest = math.fmod(micros, 1e6)
	return string.format('%012.0f%06.0f', 62135596800 + clock[1] + (micros - rest) / 1e6, rest)
end

-- walk visits a sorted set's members until visit returns true.
local function walk(command, key, from, to, visit)
	repeat
		local page = call(command, key, from, to, 'LIMIT', 0, 128)
		for _, member in ipairs(page) do
			if visit(member) then return end
			from = '(' .. member
		end
	until #page < 128
end

local function load(id)
	local t = { id = id, key = prefix .. 'thread:' .. id, log = prefix .. 'log:' .. id, inbox = prefix .. 'inbox:' .. id }
	local fields = call('HGETALL', t.key)
	if #fields == 0 then return nil end
	for i = 1, #fields, 2 do t[fields[i]] = fields[i + 1] end
	t.first, t.base, t.last = tonumber(t.first), tonumber(t.base), tonumber(t.last)
	return t
end

local function held(t) return t.token ~= '' and t.expires > stamp(0) end

local function add_row(reply, t)
	for _, field in ipairs {
		t.id, t.incarnation, t.graph, t.status, t.labels, t.wake, t.created, t.updated,
		int(t.first), int(t.base), int(t.last), held(t) and '1' or '0',
	} do reply[#reply + 1] = field end
	return reply
end

local function add_all(reply, fields)
	for _, field in ipairs(fields) do reply[#reply + 1] = field end
	return reply
end

-- indexing adds the thread to its indexes, or takes it out of them.
local function indexing(t, add)
	local function apply(key, member)
		if add then call('ZADD', prefix .. key, 0, member) else call('ZREM', prefix .. key, member) end
	end
	if t.last == 0 then return end
	for _, name in ipairs(cjson.decode(t.indexes)) do apply('index:' .. name, t.updated .. t.id) end
	if call('EXISTS', t.inbox) == 1 then apply('index:mail', t.updated .. t.id) end
	if t.wake ~= never then apply('wake', t.wake .. t.id) end
end

local function delete(t)
	indexing(t, false)
	call('UNLINK', t.key, t.log, t.inbox)
	return ok
end

local function leased(id, token, f)
	local t = load(id)
	if not t or t.token ~= token then return { 'lost' } end
	return f(t) or ok
end

local api = {}

function api.thread(id)
	local t = load(id)
	if not t then return { 'missing' } end
	local reply = add_row({ 'ok' }, t)
	reply[#reply + 1] = t.posted
	return add_all(reply, call('LRANGE', t.inbox, 0, -1))
end

function api.claim(id, token, ttl, create)
	local t, key = load(id), prefix .. 'thread:' .. id
	if not t then
		if create ~= '1' then return { 'missing' } end
		call('HSET', key, 'incarnation', token, 'created', stamp(0), 'updated', stamp(0), 'wake', never, 'posted', 0,
			'first', 0, 'base', 0, 'last', 0, 'graph', '', 'status', '', 'labels', '{}', 'indexes', '["all"]')
	elseif t.token ~= token and held(t) then
		return { 'busy' }
	else
		-- A full server allows a script that begins by deleting, and a thread must
		-- be claimed before it can be deleted to make room.
		call('HDEL', key, 'expires')
	end
	call('HSET', key, 'token', token, 'expires', stamp(ttl))
	return api.thread(id)
end

function api.renew(id, token, ttl)
	return leased(id, token, function(t) call('HSET', t.key, 'expires', stamp(ttl)) end)
end

function api.release(id, token)
	return leased(id, token, function(t)
		if t.last == 0 then return delete(t) end
		call('HSET', t.key, 'token', '')
	end)
end

function api.delete(id, token) return leased(id, token, delete) end

local first_record = 14 -- in ARGV

function api.append(id, token, mark, seq, base, ack, release, indexes, graph, status, labels, wake)
	local t = load(id)
	seq, base, ack = tonumber(seq), tonumber(base), tonumber(ack)
	if t and t.released == mark then return ok end
	if not t or t.token ~= token then return { 'lost' } end
	if t.appended == mark then return ok end
	if t.last ~= 0 and seq ~= t.last + 1 then return { 'conflict' } end

	-- A full server refuses only a script's first write, so this must come first.
	for i = first_record, #ARGV do call('RPUSH', t.log, ARGV[i]) end
	local moved = t.last == 0 or indexes ~= '' or ack > 0
	if moved then indexing(t, false) end
	if t.last == 0 then t.first = seq end
	t.last, t.base = seq + #ARGV - first_record, math.max(base > 0 and base or t.base, t.first)
	call('HSET', t.key, 'first', int(t.first), 'base', int(t.base), 'last', int(t.last), 'appended', mark)
	if indexes ~= '' then
		t.indexes, t.wake, t.updated = indexes, wake, stamp(0)
		call('HSET', t.key, 'indexes', indexes, 'wake', wake, 'updated', t.updated, 'graph', graph, 'status', status, 'labels', labels)
	end
	if ack >= tonumber(t.posted) then
		if ack > 0 then call('DEL', t.inbox) end
	elseif ack > 0 then
		call('LTRIM', t.inbox, int(ack - t.posted), -1)
	end
	if release == '1' then call('HSET', t.key, 'token', '', 'released', mark) end
	if moved then indexing(t, true) end
	return ok
end

function api.read(id, from, to)
	local t = load(id)
	if not t then return { 'missing' } end
	from = math.max(from == '0' and t.base or tonumber(from), t.first, 1)
	to = math.min(to == '0' and t.last or tonumber(to), t.last)
	local reply = { 'ok', int(from), int(to) }
	if from > to then return reply end
	return add_all(reply, call('LRANGE', t.log, int(from - t.first), int(to - t.first)))
end

function api.post(id, body, limit)
	local t = load(id)
	if not t then return { 'missing' } end
	if call('LLEN', t.inbox) >= tonumber(limit) then return { 'full' } end
	call('RPUSH', t.inbox, body)
	call('HINCRBY', t.key, 'posted', 1)
	indexing(t, true)
	return ok
end

function api.compact(id, incarnation, seq, data)
	local t = load(id)
	seq = tonumber(seq)
	if not t or t.incarnation ~= incarnation then return { 'missing' } end
	if seq < math.max(t.first, 1) or seq > t.last then return { 'conflict' } end
	call('LTRIM', t.log, int(seq - t.first), -1)
	call('LSET', t.log, 0, data)
	call('HSET', t.key, 'first', int(seq), 'base', int(math.max(t.base, seq)))
	return ok
end

-- list finds the threads that are in all the indexes, by walking the smallest.
function api.list(limit, due, after, indexes)
	local keys, size = {}, {}
	for i, name in ipairs(cjson.decode(indexes)) do
		keys[i] = prefix .. 'index:' .. name
		size[keys[i]] = call('ZCARD', keys[i])
	end
	table.sort(keys, function(a, b) return size[a] < size[b] end)
	local reply, wanted = { 'ok' }, tonumber(limit)
	if size[keys[1]] == 0 then return reply end
	local function visit(member)
		local id, t = string.sub(member, #never + 1), nil
		if due == '1' then
			t = load(id)
			if held(t) then return end
			member = t.updated .. id
		end
		for _, key in ipairs(keys) do
			if not call('ZSCORE', key, member) then return end
		end
		add_row(reply, t or load(id))
		wanted = wanted - 1
		return wanted == 0
	end
	if due == '1' then
		walk('ZRANGEBYLEX', prefix .. 'wake', '-', '(' .. stamp(1), visit)
	else
		walk('ZREVRANGEBYLEX', keys[1], after, '-', visit)
	end
	return reply
end

-- item returns an item's version, which is '0' if it is absent, and its expiry.
local function item(key)
	local version, expires = unpack(call('HMGET', prefix .. 'item:' .. key, 'version', 'expires'))
	if not version or expires ~= never and expires <= stamp(0) then return '0', expires end
	return version, expires
end

function api.remove(key, want)
	local version, expires = item(key)
	if want ~= '-1' and want ~= version then return { 'conflict' } end
	call('UNLINK', prefix .. 'item:' .. key)
	call('ZREM', prefix .. 'keys', key)
	if expires then call('ZREM', prefix .. 'expiry', expires .. key) end
	return ok
end

function api.put(key, want, ttl, value)
	if want ~= '-1' and want ~= item(key) then return { 'conflict' } end
	local version, expires = int(call('INCR', prefix .. 'puts')), ttl == '0' and never or stamp(ttl)
	-- Each put clears away more than it adds, and none takes long over it.
	for _, member in ipairs(call('ZRANGEBYLEX', prefix .. 'expiry', '-', '(' .. stamp(1), 'LIMIT', 0, 16)) do
		api.remove(string.sub(member, #never + 1), '-1')
	end
	api.remove(key, '-1')
	call('HSET', prefix .. 'item:' .. key, 'version', version, 'expires', expires, 'value', value)
	call('ZADD', prefix .. 'keys', 0, key)
	if expires ~= never then call('ZADD', prefix .. 'expiry', 0, expires .. key) end
	return { 'ok', version }
end

function api.scan(low, high, limit)
	local reply, wanted = { 'ok' }, tonumber(limit)
	walk('ZRANGEBYLEX', prefix .. 'keys', '[' .. low, '(' .. high, function(key)
		local version, expires = item(key)
		if version == '0' then return end
		add_all(reply, { key, version, expires, call('HGET', prefix .. 'item:' .. key, 'value') })
		wanted = wanted - 1
		return wanted == 0
	end)
	return reply
end

-- The seal is a suffix of the layout's version, so that a program which does not
-- know of seals refuses to open the store.
local seal = ' sealed'

local function layout()
	local version, seals = string.gsub(call('GET', prefix .. 'version') or '', seal .. '$', '')
	return version, seals > 0
end

function api.seal(wanted)
	local version, sealed = layout()
	if sealed ~= (wanted == '1') then call('SET', prefix .. 'version', sealed and version or version .. seal) end
	return ok
end

local allowed_when_sealed = { thread = true, read = true, list = true, scan = true, seal = true }
if not allowed_when_sealed[ARGV[1]] then
	local _, sealed = layout()
	if sealed then return { 'sealed' } end
end

return api[ARGV[1]](unpack(ARGV, 2, math.min(#ARGV, first_record - 1)))
