-- The script is base.lua, mail.lua, threads.lua, due.lua and store.lua, in that order.
--
-- KEYS[1] is the store's prefix. ARGV is a function's name, the caller's ID, and the
-- function's arguments. A function returns strings: 'ok' and its results, or the name of a
-- refusal. None writes before it has done all its checks, as a script cannot roll back.
--
--   thread:ID    hash, the row         index:NAME    sorted set of updated .. ID
--   log:ID       list of records       due:GRAPH     sorted set of alarms
--   message:...  hash                  graphs        set of the graphs that have alarms
--   item:KEY     hash                  mail          sorted set of messages' places
--   posts        the last Seq          openers       those that open their threads
--   puts         the last version      owned:OWNER   those of an owner
--   version      of this layout        keys          sorted set of item keys
--                                      expiry        sorted set of expires .. KEY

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
	local t = { id = id, key = prefix .. 'thread:' .. id, log = prefix .. 'log:' .. id }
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

-- precedes compares bytes, where < would go by the server's locale.
local function precedes(a, b)
	for i = 1, math.min(#a, #b) do
		local x, y = string.byte(a, i), string.byte(b, i)
		if x ~= y then return x < y end
	end
	return #a < #b
end

local function owner_of(t)
	local decoded, labels = pcall(cjson.decode, t.labels) -- A damaged thread can still be deleted.
	return decoded and labels.owner or ''
end

local function set_member(key, member, add)
	if add then call('ZADD', prefix .. key, 0, member) else call('ZREM', prefix .. key, member) end
end

-- set_alarm adds or removes a Wake. seq is a message's, or empty for the thread's own.
local function set_alarm(graph, wake, thread, owner, seq, add)
	set_member('due:' .. graph, wake .. thread .. '\0' .. owner .. '\0' .. seq, add)
	if add then
		call('SADD', prefix .. 'graphs', graph)
	elseif call('EXISTS', prefix .. 'due:' .. graph) == 0 then
		call('SREM', prefix .. 'graphs', graph)
	end
end

-- notify must not fail the write of a user who may not publish.
local function notify(event, thread) redis.pcall('PUBLISH', prefix .. 'notices', ARGV[2] .. ' ' .. event .. ' ' .. thread) end

local api = {}
