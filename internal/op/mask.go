package op

// Mask is the token bitmask of one sampled position: bit t%32 of word t/32 allows token t. Tokens past its
// end are banned, except that an empty mask bans nothing.
type Mask []uint32

// Allows reports whether token may be chosen.
func (m Mask) Allows(token int32) bool {
	return len(m) == 0 || int(token/32) < len(m) && m[token/32]>>(token%32)&1 != 0
}
