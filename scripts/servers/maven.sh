# shellcheck shell=bash
# fetch_jars NAME GROUP:ARTIFACT:VERSION... puts these and all that they need into the servers' folder NAME/lib.
fetch_jars() {
    local folder="${CHANGEHUB_SERVERS:-$HOME/.cache/changehub-servers}/$1" wanted group artifact version
    shift
    if [ "$(cat "$folder/fetched" 2>/dev/null)" = "$*" ]; then return; fi
    rm -rf "${folder:?}/lib"
    mkdir -p "$folder"
    {
        echo '<project><modelVersion>4.0.0</modelVersion>'
        echo '<groupId>changehub</groupId><artifactId>server</artifactId><version>0</version><dependencies>'
        for wanted in "$@"; do
            IFS=: read -r group artifact version <<<"$wanted"
            echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
        done
        echo '</dependencies></project>'
    } >"$folder/pom.xml"
    MAVEN_OPTS=-XX:TieredStopAtLevel=1 mvn --batch-mode --quiet --file "$folder/pom.xml" -DoutputDirectory=lib \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
    echo "$*" >"$folder/fetched"
}
