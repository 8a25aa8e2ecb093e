package consul

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
)

const (
	namespaceHeader = "X-Consul-Namespace"
	partitionHeader = "X-Consul-Partition"
)

// configOf returns the settings inside a client, for which the api package has no accessor, or nil
// if this version of the package keeps them elsewhere. They never change after api.NewClient.
func configOf(client *api.Client) *api.Config {
	field := reflect.ValueOf(client).Elem().FieldByName("config")
	if !field.IsValid() || field.Type() != reflect.TypeFor[api.Config]() {
		return nil
	}
	return (*api.Config)(field.Addr().UnsafePointer())
}

// ignoredScope describes a client's namespace and admin partition, unless they are the defaults.
//
// A transaction takes these from each operation and not from the request, and earlier releases
// put them on no operation. Doing so would give one set of settings two stores, and every
// partition two owners. Sessions must be where the keys are, so they are sent without them too.
func ignoredScope(config *api.Config, headers http.Header) (ignored []string) {
	for _, setting := range []struct{ name, variable, value string }{
		{"namespace", api.HTTPNamespaceEnvName, cmp.Or(config.Namespace, headers.Get(namespaceHeader))},
		{"admin partition", api.HTTPPartitionEnvName, cmp.Or(config.Partition, headers.Get(partitionHeader))},
	} {
		if setting.value != "" && !strings.EqualFold(setting.value, "default") {
			ignored = append(ignored, fmt.Sprintf(`the %s %.64q (%s, or the client's own setting) is not supported, and the store is kept outside it: unset it or make it "default"`,
				setting.name, setting.value, setting.variable))
		}
	}
	return ignored
}

// misreadVariables describes the switches in the environment that the api package cannot parse.
// It takes them for false, which is the unsafe value of both.
func misreadVariables(config *api.Config) (misread []string) {
	for _, variable := range []struct {
		name, effect string
		matters      bool
	}{
		{api.HTTPSSLEnvName, "TLS is off", config.Scheme != "https"},
		{api.HTTPSSLVerifyEnvName, "the agent's certificate is not verified", config.Scheme == "https"},
	} {
		value := os.Getenv(variable.name)
		if _, err := strconv.ParseBool(value); err != nil && value != "" && variable.matters {
			misread = append(misread, fmt.Sprintf("%s is neither true nor false, so %s: make it one of them", variable.name, variable.effect))
		}
	}
	return misread
}
