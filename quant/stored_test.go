package quant

import "testing"

func TestStoredKeepsWeightsAndTakesOtherOptions(t *testing.T) {
	for text, want := range map[string]string{
		"stored":             "",
		"Stored, act=none":   "stored,act=none",
		"int4(int4,row),sym": "int4,sym",
		"stored(e4m3,tensor + bf16; inputs static e4m3),kv=f32": "stored,kv=f32",
	} {
		if s, err := ParseScheme(text); err != nil || s.String() != want {
			t.Errorf("%q is %q with error %v, want %q", text, s, err, want)
		}
	}
	for _, text := range []string{"stored,group=32", "stored(int4", "int4,sym(x)"} {
		if _, err := ParseScheme(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
