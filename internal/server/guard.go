package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// guard refuses a caller that may not use the server. It answers a browser's preflight itself.
//
// With no key, any page in the user's browser could reach a server on loopback: by a POST that needs no preflight, which
// carries its Origin, or by pointing its own name at 127.0.0.1, which shows in Host.
func (s *Server) guard(w *response, r *http.Request, loopback bool) error {
	origin, keyless := r.Header.Get("Origin"), s.config.Key == ""
	allowed := origin != "" && slices.ContainsFunc(s.config.Origins, func(o string) bool { return o == "*" || strings.EqualFold(o, origin) })
	preflight := r.Method == http.MethodOptions && origin != ""
	if w.Header().Set("Vary", "Origin"); allowed {
		w.Header().Set("Access-Control-Allow-Origin", origin)
	}
	switch {
	case origin != "" && !allowed && (keyless || preflight):
		return refuse(http.StatusForbidden, "origin_not_allowed", "web pages from %s may not call this server: start it with --allow-origin", origin)
	case keyless && loopback && !localName(r.Host):
		return refuse(http.StatusForbidden, "host_not_allowed", "with no API key this server answers to localhost or an address, not to %s: give it --api-key", r.Host)
	case preflight:
		w.Header().Set("Access-Control-Allow-Methods", "GET, POST")
		w.Header().Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
		w.Header().Set("Access-Control-Max-Age", "600")
		w.WriteHeader(http.StatusNoContent)
		w.begun = true
	case !keyless && r.URL.Path != healthPath && !hasKey(r, s.config.Key):
		w.Header().Set("WWW-Authenticate", "Bearer")
		return refuse(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong: send it as Authorization: Bearer KEY")
	}
	return nil
}

// hasKey compares digests, so that its time does not tell even the key's length.
func hasKey(r *http.Request, key string) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(key))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}

// localName reports whether a Host is one that no stranger's DNS can stand behind.
func localName(host string) bool {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	_, err := netip.ParseAddr(name)
	return err == nil || name == "" || name == "localhost" || strings.HasSuffix(name, ".localhost")
}

func checkOrigins(origins []string) error {
	for _, origin := range origins {
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || !strings.EqualFold(origin, u.Scheme+"://"+u.Host)) {
			return fmt.Errorf("--allow-origin takes * or a scheme and a host with no path, such as http://localhost:3000, not %q", origin)
		}
	}
	return nil
}
