package testenv

import "testing"

// OwnCache gives the test, and the commands that it starts, an empty cache folder whose tuning they use.
func OwnCache(t testing.TB) {
	dir := t.TempDir()
	for _, name := range []string{"XDG_CACHE_HOME", "HOME", "LocalAppData"} {
		t.Setenv(name, dir)
	}
	t.Setenv("VKQUANT_UNTUNED", "")
}
