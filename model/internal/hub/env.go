package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/vkquant/vkquant/internal/textfile"
)

const defaultTimeout = 10 * time.Second

// settings are the environment variables that huggingface_hub reads, with its defaults.
type settings struct {
	cacheDir     string
	endpoint     *url.URL
	token        string
	offline      bool
	stallTimeout time.Duration // the longest wait for the next byte of a download
	headTimeout  time.Duration
}

func readSettings() (s settings, err error) {
	home := cmp.Or(getenv("HF_HOME"), filepath.Join(cmp.Or(getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	s.cacheDir = ExpandHome(cmp.Or(getenv("HF_HUB_CACHE"), getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub")))
	if strings.HasPrefix(filepath.ToSlash(s.cacheDir), "~/") {
		return s, errors.New("there is no home folder for the download cache; set HF_HOME")
	}
	s.offline = slices.Contains([]string{"1", "ON", "YES", "TRUE"},
		strings.ToUpper(cmp.Or(getenv("HF_HUB_OFFLINE"), getenv("TRANSFORMERS_OFFLINE"))))

	s.endpoint, err = url.Parse(cmp.Or(getenv("HF_ENDPOINT"), "https://huggingface.co"))
	if err != nil || s.endpoint.Host == "" || (s.endpoint.Scheme != "http" && s.endpoint.Scheme != "https") {
		return s, errors.New("HF_ENDPOINT must be a URL such as https://huggingface.co")
	}
	if s.stallTimeout, err = readSeconds("HF_HUB_DOWNLOAD_TIMEOUT", defaultTimeout); err != nil {
		return s, err
	}
	if s.headTimeout, err = readSeconds("HF_HUB_ETAG_TIMEOUT", s.stallTimeout); err != nil {
		return s, err
	}
	s.token, err = readToken(home)
	return s, err
}

func readToken(home string) (string, error) {
	if token := cmp.Or(getenv("HF_TOKEN"), getenv("HUGGING_FACE_HUB_TOKEN")); token != "" {
		return token, nil
	}
	token, err := textfile.Read(ExpandHome(cmp.Or(getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))))
	// In a shared HF_HOME the token may be another user's.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return "", nil
	}
	return strings.TrimSpace(token), err
}

func readSeconds(key string, fallback time.Duration) (time.Duration, error) {
	text := getenv(key)
	if text == "" {
		return fallback, nil
	}
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds > 0) {
		return 0, fmt.Errorf("%s is %q; it must be a positive number of seconds", key, text)
	}
	return time.Duration(min(seconds, 1e9) * float64(time.Second)), nil
}

// getenv trims the CR that a .env file saved on Windows leaves on each value.
func getenv(key string) string { return strings.TrimSpace(os.Getenv(key)) }

// ExpandHome reads a leading ~ in a path, as [Open] does in the name of a model.
func ExpandHome(path string) string {
	if path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/") {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, path[1:])
		}
	}
	return path
}
