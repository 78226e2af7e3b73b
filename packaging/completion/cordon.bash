# shellcheck shell=bash
# It reads the commands and their flags from --help, and so cannot fall behind.
_cordon() {
	local word=${COMP_WORDS[COMP_CWORD]} depth=1 choices
	local program=${COMP_WORDS[0]} before=" ${COMP_WORDS[*]:0:COMP_CWORD} "
	[[ ! ${COMP_WORDS[1]} =~ ^(ci|image|snapshot)$ || $COMP_CWORD -eq 1 ]] || depth=2
	local command=("${COMP_WORDS[@]:1:depth}")
	if ((COMP_CWORD == depth)); then
		choices=$("$program" "${command[@]:0:depth-1}" --help | sed -n 's/^  \([a-z-]*\) .*/\1/p')
	elif [[ $word == -* && $before != *' -- '* ]]; then
		choices=$("$program" "${command[@]}" --help 2>/dev/null | sed -n 's/^  \(--[a-z-]*\).*/\1/p')
	elif ((COMP_CWORD == depth + 1)); then
		case ${command[*]} in
		exec | fork | jobs | kill | logs | port | renew | rm | shell | stop | token | 'snapshot create' | 'snapshot rm')
			[[ ${command[*]} == 'snapshot rm' ]] && command=(snapshot ls) || command=(ls)
			# compgen expands what it is given, so only a name's own characters may pass.
			choices=$("$program" "${command[@]}" --json 2>/dev/null |
				sed -n 's/^ *"\(id\|name\)": "\([A-Za-z0-9._-]*\)",$/\2/p')
			;;
		'ci gitlab') choices='config prepare run cleanup' ;;
		key) choices=new ;;
		policy) choices=check ;;
		vm-image) choices=build ;;
		esac
	fi
	mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word" | sort -u)
}
complete -o default -F _cordon cordon
