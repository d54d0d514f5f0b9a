package main

import "testing"

func TestChooseVersion(t *testing.T) {
	// Spelled in two pieces, so that git archive leaves it alone.
	const unfilled, commit = "$Format" + ":%ct %H %(describe)$", "1798706944 0123456789abcdef0123456789abcdef01234567 "
	for _, c := range []struct{ name, linked, archived, built, want string }{
		{"go install", "", unfilled, "v1.2.0", "v1.2.0"},
		{"a changed clone", "", unfilled, "v0.0.0-20261231084904-0123456789ab+dirty", "v0.0.0-20261231084904-0123456789ab+dirty"},
		{"go run", "", unfilled, "(devel)", "devel"},
		{"no build information", "", unfilled, "", "devel"},
		{"an archive of a tag", "", commit + "v1.2.0", "(devel)", "v1.2.0"},
		{"an archive with no tag", "", commit, "(devel)", "v0.0.0-20261231084904-0123456789ab"},
		{"an archive by an old git", "", commit + "%(describe:tags=true)", "(devel)", "v0.0.0-20261231084904-0123456789ab"},
		{"an archive in another repository", "", commit + "v1.2.0", "v9.0.0", "v1.2.0"},
		{"a packager's", "v1.2.0-2", commit + "v1.2.0", "v1.2.0", "v1.2.0-2"},
	} {
		if got := chooseVersion(c.linked, c.archived, c.built); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
