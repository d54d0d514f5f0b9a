package model

import "golang.org/x/sys/windows"

const deleteOnClose = windows.O_FILE_FLAG_DELETE_ON_CLOSE

// freeSpace returns the bytes that this user may still write in a folder, if that is known.
func freeSpace(dir string) (int64, bool) {
	var free uint64
	path, err := windows.UTF16PtrFromString(dir)
	if err != nil || windows.GetDiskFreeSpaceEx(path, &free, nil, nil) != nil {
		return 0, false
	}
	return int64(free), true
}
