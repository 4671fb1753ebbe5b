-- indexing adds the thread to its indexes, or takes it out of them.
local function indexing(t, add)
	if t.last == 0 then return end
	for _, name in ipairs(cjson.decode(t.indexes)) do set_member('index:' .. name, t.updated .. t.id, add) end
	if t.wake ~= never then set_alarm(t.graph, t.wake, t.id, owner_of(t), '', add) end
end

-- remove deletes a thread, and leaves its mail.
local function remove(t)
	indexing(t, false)
	call('UNLINK', t.key, t.log)
end

local function release(t)
	if t.last == 0 then remove(t) else call('HSET', t.key, 'token', '') end
	notify('released', t.id)
end

local function leased(id, token, f)
	local t = load(id)
	if not t or t.token ~= token then return { 'lost' } end
	f(t)
	return ok
end

function api.thread(id)
	local t = load(id)
	if not t then return { 'missing' } end
	return add_row({ 'ok' }, t)
end

-- add_claimed takes the lease of the thread t, or makes one if that is nil.
local function add_claimed(reply, id, t, token, ttl)
	local key, places = prefix .. 'thread:' .. id, mailbox(id)
	-- A full server allows a script that begins by deleting, and a thread must
	-- be claimed before it or its mail can be deleted to make room.
	if t or #places > 0 then call('HDEL', key, 'expires') end
	if not t then
		call('HSET', key, 'incarnation', token, 'created', stamp(0), 'updated', stamp(0), 'wake', never,
			'first', 0, 'base', 0, 'last', 0, 'graph', '', 'status', '', 'labels', '{}', 'indexes', '["all"]')
	end
	call('HSET', key, 'token', token, 'expires', stamp(ttl))
	add_row(reply, load(id))
	reply[#reply + 1] = int(#places)
	for _, place in ipairs(places) do add_message(reply, message_at(place)) end
	return reply
end

function api.claim(id, token, ttl, create)
	local t = load(id)
	if not t and create ~= '1' then return { 'missing' } end
	if t and t.token ~= token and held(t) then return { 'busy' } end
	return add_claimed({ 'ok' }, id, t, token, ttl)
end

function api.renew(id, token, ttl)
	return leased(id, token, function(t) call('HSET', t.key, 'expires', stamp(ttl)) end)
end

function api.release(id, token) return leased(id, token, release) end

function api.delete(id, token)
	return leased(id, token, function(t)
		remove(t)
		notify('released', id)
	end)
end

local function summarize(t, indexes, graph, status, labels, wake)
	t.indexes, t.graph, t.labels, t.wake, t.updated = indexes, graph, labels, wake, stamp(0)
	call('HSET', t.key, 'indexes', indexes, 'wake', wake, 'updated', t.updated, 'graph', graph, 'status', status, 'labels', labels)
end

-- amend applies a write that has no records.
function api.amend(id, token, ack, park, releases, indexes, graph, status, labels, wake)
	return leased(id, token, function(t)
		update_mail(id, ack, park)
		if indexes ~= '' and t.last > 0 then
			indexing(t, false)
			summarize(t, indexes, graph, status, labels, wake)
			indexing(t, true)
		end
		if releases == '1' then release(t) end
	end)
end

local first_record = 16 -- in ARGV

function api.append(id, token, ack, park, releases, indexes, graph, status, labels, wake, mark, seq, base)
	local t = load(id)
	seq, base = tonumber(seq), tonumber(base)
	if t and t.released == mark then return ok end
	if not t or t.token ~= token then return { 'lost' } end
	if t.appended == mark then return ok end
	if t.last ~= 0 and seq ~= t.last + 1 then return { 'conflict' } end

	-- A full server refuses only a script's first write, so this must come first.
	for i = first_record, #ARGV do call('RPUSH', t.log, ARGV[i]) end
	local moved = t.last == 0 or indexes ~= ''
	if moved then indexing(t, false) end
	if t.last == 0 then t.first = seq end
	t.last, t.base = seq + #ARGV - first_record, math.max(base > 0 and base or t.base, t.first)
	call('HSET', t.key, 'first', int(t.first), 'base', int(t.base), 'last', int(t.last), 'appended', mark)
	if indexes ~= '' then summarize(t, indexes, graph, status, labels, wake) end
	if moved then indexing(t, true) end
	update_mail(id, ack, park)
	if releases == '1' then
		call('HSET', t.key, 'token', '', 'released', mark)
		notify('released', id)
	end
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
function api.list(limit, after, indexes)
	local keys, size = {}, {}
	for i, name in ipairs(cjson.decode(indexes)) do
		keys[i] = prefix .. 'index:' .. name
		size[keys[i]] = call('ZCARD', keys[i])
	end
	table.sort(keys, function(a, b) return size[a] < size[b] end)
	local reply, wanted = { 'ok' }, tonumber(limit)
	if size[keys[1]] == 0 then return reply end
	walk('ZREVRANGEBYLEX', keys[1], after, '-', function(member)
		for _, key in ipairs(keys) do
			if not call('ZSCORE', key, member) then return end
		end
		add_row(reply, load(string.sub(member, #never + 1)))
		wanted = wanted - 1
		return wanted == 0
	end)
	return reply
end
