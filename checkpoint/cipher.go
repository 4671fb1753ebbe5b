package checkpoint

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
)

// A sealed value is a header and the output of AES-256-GCM. The header is:
//
//	magic (3 bytes), version (1), key ID (4), salt (12), nonce (12)
//
// The salt gives each value a key of its own, which lifts GCM's limit on the
// number of values under one key.
const (
	magic       = "\xffBE"
	sealVersion = 1
	idStart     = len(magic) + 1
	saltStart   = idStart + 4
	nonceStart  = saltStart + 12
	headerSize  = nonceStart + 12
	tagSize     = 16
	keySize     = 32
)

// sealingKey is what is derived from a user's key.
type sealingKey struct{ id, encrypt, nonces []byte }

// keyring seals with its first key, and opens with any.
type keyring []sealingKey

func newKeyring(keys [][]byte) (keyring, error) {
	if len(keys) == 0 {
		return nil, invalid("encryption needs a key")
	}
	var ring keyring
	for i, key := range keys {
		if len(key) != keySize {
			return nil, invalid("key %d has %d bytes, and must be %d random ones: decode a key that is in hex or base64", i+1, len(key), keySize)
		}
		derived, err := hkdf.Key(sha256.New, key, nil, "belay checkpoint 1", 2*keySize+saltStart-idStart)
		if err != nil {
			return nil, err
		}
		ring = append(ring, sealingKey{encrypt: derived[:keySize], nonces: derived[keySize : 2*keySize], id: derived[2*keySize:]})
	}
	return ring, nil
}

// place is where a value belongs. It opens nowhere else.
type place struct {
	kind byte
	name string
	seq  int64
}

const (
	recordKind  = 'r'
	messageKind = 'm'
	itemKind    = 'i'
)

func (p place) bytes() []byte {
	b := binary.BigEndian.AppendUint64([]byte{p.kind}, uint64(p.seq))
	return append(binary.BigEndian.AppendUint64(b, uint64(len(p.name))), p.name...)
}

func mac(key []byte, parts ...[]byte) []byte {
	h := hmac.New(sha256.New, key)
	for _, part := range parts {
		h.Write(part)
	}
	return h.Sum(nil)
}

func (k sealingKey) aead(header []byte) cipher.AEAD {
	// Neither call can fail with a key of 32 bytes.
	block, _ := aes.NewCipher(mac(k.encrypt, header[saltStart:nonceStart]))
	aead, _ := cipher.NewGCM(block)
	return aead
}

func (r keyring) seal(p place, plain []byte) []byte {
	key, bound := r[0], p.bytes()
	header := make([]byte, headerSize, headerSize+len(plain)+tagSize)
	copy(header, magic)
	header[len(magic)] = sealVersion
	copy(header[idStart:], key.id)
	if p.kind == recordKind {
		// A repeated append must have the same bytes, so a record's salt and nonce
		// follow from its place and content.
		copy(header[saltStart:], mac(key.nonces, bound, plain))
	} else {
		_, _ = rand.Read(header[saltStart:])
	}
	return key.aead(header).Seal(header, header[nonceStart:], plain, bound)
}

func isSealed(data []byte) bool { return bytes.HasPrefix(data, []byte(magic)) }

// keyID names the key that sealed data, and is empty if none did.
func keyID(data []byte) string {
	if !isSealed(data) || len(data) < headerSize+tagSize {
		return ""
	}
	return hex.EncodeToString(data[idStart:saltStart])
}

func (r keyring) ids() (ids []string) {
	for _, key := range r {
		ids = append(ids, hex.EncodeToString(key.id))
	}
	return ids
}

func (r keyring) open(p place, data []byte) ([]byte, error) {
	switch {
	case !isSealed(data):
		return nil, fmt.Errorf("%w: it is not encrypted: use Move to encrypt an existing store", ErrWrongKey)
	case len(data) < headerSize+tagSize:
		return nil, fmt.Errorf("%w: it is cut short", ErrDamaged)
	case data[len(magic)] != sealVersion:
		return nil, fmt.Errorf("%w: its encryption is version %d", ErrTooNew, data[len(magic)])
	}
	failure := ErrWrongKey
	for _, key := range r {
		if bytes.Equal(key.id, data[idStart:saltStart]) {
			if plain, err := key.aead(data).Open(nil, data[nonceStart:headerSize], data[headerSize:], p.bytes()); err == nil {
				return plain, nil
			}
			failure = fmt.Errorf("%w: it was altered or moved after it was encrypted", ErrDamaged)
		}
	}
	return nil, failure
}
