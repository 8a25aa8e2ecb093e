package acceptance

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPackageLinksOnlyWhatItNeeds(t *testing.T) {
	const module = "github.com/metastore/metastore"
	outside := func(packages ...string) string {
		args := []string{"list", "-deps", "-f", "{{if and (not .Standard) (not .Module.Main)}}{{.ImportPath}}{{end}}"}
		for _, name := range packages {
			args = append(args, module+name)
		}
		out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
		require.NoError(t, err, string(out))
		return string(out)
	}
	assert.Empty(t, outside("", "/coordinator", "/backends/memory"), "these use the standard library alone")
	assert.NotRegexp(t, "aws|hashicorp|jackc", outside("/backends/sqlite"))
	assert.NotRegexp(t, "opentelemetry|prometheus|cobra|testify", outside("/backends/all", "/transfer"))
}
