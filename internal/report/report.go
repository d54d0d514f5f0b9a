// Package report draws comparisons and profiles as self-contained web pages.
//
// A template writes the summary, and scripts draw the rest from JSON in the page. Names come from users' files,
// so they reach the page only through html/template's escaping and the DOM's text nodes.
package report

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"strings"
)

//go:embed web
var web embed.FS

// Subject is what was compared or profiled. Scheme may be empty.
type Subject struct{ Model, Scheme string }

// page is one report. Its template is web/KIND.html, which is given summary, and its scripts are given data.
type page struct {
	kind          string
	scripts       []string
	summary, data any
}

func (p page) write(w io.Writer, of Subject) error {
	t, err := template.New("page.html").Funcs(template.FuncMap{"duration": Duration, "giga": Giga, "figure": figure}).
		ParseFS(web, "web/page.html", "web/"+p.kind+".html")
	if err != nil {
		return err
	}
	style, err := join("page.css")
	if err != nil {
		return err
	}
	script, err := join(append([]string{"dom.js", "format.js", "chart.js", "table.js"}, p.scripts...)...)
	if err != nil {
		return err
	}
	// The template would marshal this too, but it hides a failure in a comment.
	data, err := json.Marshal(p.data)
	if err != nil {
		return fmt.Errorf("encoding the report's figures: %w", err)
	}
	var out bytes.Buffer
	if err := t.Execute(&out, map[string]any{
		"Kind": p.kind, "Subject": of, "Summary": p.summary, "Data": json.RawMessage(data),
		"Policy": policy(style, script), "Style": template.CSS(style), "Script": template.JS(script),
	}); err != nil {
		return err
	}
	_, err = out.WriteTo(w)
	return err
}

// join returns files of web end to end. A browser drops carriage returns before it hashes them, so this does too.
func join(names ...string) (string, error) {
	var all []byte
	for _, name := range names {
		text, err := web.ReadFile("web/" + name)
		if err != nil {
			return "", err
		}
		all = append(append(all, '\n'), text...)
	}
	return strings.ReplaceAll(string(all), "\r", ""), nil
}

// policy lets a page use its own style and script, but fetch nothing and turn no string into markup.
func policy(style, script string) string {
	hash := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	return fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; "+
		"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'", hash(style), hash(script))
}
