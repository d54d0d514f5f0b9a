package kernel

func vectorSets(Set) []*Set { return nil }
