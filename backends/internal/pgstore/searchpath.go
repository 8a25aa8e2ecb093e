package pgstore

import (
	"regexp"
	"strings"
)

// searchPathOption finds search_path among the server's command-line options, in which a
// backslash escapes a space.
var searchPathOption = regexp.MustCompile(`(?i)(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)`)

var (
	escaped = regexp.MustCompile(`\\(.)`)
	// schemaInPath matches a quoted name or a plain one.
	schemaInPath = regexp.MustCompile(`"((?:[^"]|"")+)"|[^\s,"']+`)
)

// FirstOnSearchPath returns the first schema on the search_path that a connection's parameters
// set, or "" if they set none. It passes over "$user" and the system's schemas.
func FirstOnSearchPath(params map[string]string) string {
	var path string
	for _, match := range searchPathOption.FindAllStringSubmatch(params["options"], -1) {
		path = escaped.ReplaceAllString(match[1], "$1")
	}
	for name, value := range params {
		if strings.EqualFold(name, "search_path") {
			path = value
		}
	}
	for _, match := range schemaInPath.FindAllStringSubmatch(path, -1) {
		schema := strings.ToLower(match[0])
		if match[1] != "" {
			schema = strings.ReplaceAll(match[1], `""`, `"`)
		}
		if schema != "$user" && !strings.HasPrefix(schema, "pg_") {
			return schema
		}
	}
	return ""
}
