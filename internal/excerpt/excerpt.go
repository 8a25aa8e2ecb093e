// Package excerpt shortens messages that may quote input of any length.
package excerpt

import (
	"fmt"
	"strings"
)

// Of returns a text that is over limit bytes with its middle left out. A message usually names its
// subject at the start and the cause at the end.
func Of(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	head, tail := strings.ToValidUTF8(text[:limit/2], ""), strings.ToValidUTF8(text[len(text)-limit/2:], "")
	return fmt.Sprintf("%s[%d bytes left out]%s", head, len(text)-len(head)-len(tail), tail)
}
