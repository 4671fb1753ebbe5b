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

-- upgrade moves some of what layout 1 kept in wake, index:mail and inbox:ID, and replies
-- with how many entries that was. The version goes first, so that no older program starts meanwhile.
function api.upgrade()
	local version, sealed = layout()
	if version == '1' then call('SET', prefix .. 'version', '2' .. (sealed and seal or '')) end
	local moved = 0
	local function drain(key, f)
		for _, member in ipairs(call('ZRANGE', prefix .. key, 0, 255)) do
			local t = load(string.sub(member, #never + 1))
			if t then f(t) end
			set_member(key, member, false)
			moved = moved + 1
		end
	end
	drain('wake', function(t) indexing(t, true) end)
	drain('index:mail', function(t)
		local inbox = prefix .. 'inbox:' .. t.id
		local bodies = call('LRANGE', inbox, 0, -1)
		for i, body in ipairs(bodies) do
			insert_message({ thread = t.id, id = int(t.posted - #bodies + i), graph = t.graph, owner = owner_of(t), opens = '0', wake = never }, body)
		end
		call('UNLINK', inbox)
	end)
	return { 'ok', int(moved) }
end

local allowed_when_sealed = { thread = true, read = true, list = true, due = true, mail = true, scan = true, seal = true, upgrade = true }
if not allowed_when_sealed[ARGV[1]] then
	local _, sealed = layout()
	if sealed then return { 'sealed' } end
end

return api[ARGV[1]](unpack(ARGV, 3, math.min(#ARGV, first_record - 1)))
